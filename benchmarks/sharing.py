"""What shared embeddings cost: `python -m benchmarks.sharing INTERVIEWS`.

Scores the templates that `marn compare` makes from every frame of the validation people's clips.
Every tenth clip is also read with every crop embedded.
"""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from marn_jax import TemplateMaker, metrics
from marn_jax.datasets.base import Medium
from marn_jax.datasets.interviews import Interviews
from marn_jax.devices import keep_freed_memory, usable_cores
from marn_jax.faces.detectors import load_detector
from marn_jax.faces.footage import Footage
from marn_jax.faces.twins import Twin
from marn_jax.settings import DataSettings


def main(path: str) -> None:
    listing = Interviews(DataSettings("interviews", path), (112, 112)).listing
    media, yunet = [m for m in listing if m.split == "validation"], load_detector("yunet")
    sharing, exact = TemplateMaker(), TemplateMaker(share_embeddings=False)

    def vectors(maker: TemplateMaker, media: list[Medium], quality: str) -> np.ndarray:
        def read(medium: Medium) -> np.ndarray:
            footage = Footage(medium.files)
            if quality != "sharp":
                footage = Twin(footage, quality, None, False, lambda: yunet)
            return next((each.vector for each in maker.templates_in(footage, 1)), np.zeros(128))

        with ThreadPoolExecutor(usable_cores()) as pool:
            return np.stack(list(pool.map(read, media)))

    subjects, sources = np.array([(m.subject, m.source or m.name) for m in media]).T
    same, apart, found = subjects[:, None] == subjects, sources[:, None] != sources, {}
    for quality in ("sharp", "small"):
        found[quality] = vectors(sharing, media, quality)
        scores = found[quality] @ found["sharp"].T
        rate = metrics.tar_at_far(scores[same & apart], scores[~same], 1e-3)
        cosines = np.vecdot(found[quality][::10], vectors(exact, media[::10], quality))
        print(
            f"{quality} to sharp: TAR at 0.1% FAR {100 * rate:.1f}; cosine to the template of "
            f"every crop: median {np.median(cosines):.4f}, least {cosines.min():.4f}",
            flush=True,
        )


if __name__ == "__main__":
    keep_freed_memory()
    main(sys.argv[1])
