"""Settings of other libraries that a run needs."""

import os

from absl import flags, logging


def quieten_libraries() -> None:
    os.environ.setdefault("NO_GCE_CHECK", "true")  # Else importing TFDS may probe for a cloud.
    flags.FLAGS.mark_as_parsed()  # Grain and TFDS read flags of their own.
    logging.set_verbosity(logging.ERROR)
