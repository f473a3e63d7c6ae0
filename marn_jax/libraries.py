"""Settings of other libraries that a run needs. What a program has chosen itself is left."""

import os

from absl import flags, logging

from marn_jax.files import cache_folder


def quieten_libraries() -> None:
    os.environ.setdefault("NO_GCE_CHECK", "true")  # Else importing TFDS may probe for a cloud.
    if not flags.FLAGS.is_parsed():
        flags.FLAGS.mark_as_parsed()  # Grain and TFDS read flags of their own.
        logging.set_verbosity(logging.ERROR)


def keep_compiled_programs() -> None:
    import jax

    if not jax.config.jax_compilation_cache_dir:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
