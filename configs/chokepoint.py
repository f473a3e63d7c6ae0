"""ChokePoint's face crops (Wong, Chen, Mau, Sanderson and Lovell 2011; Zenodo record 815657).

marn run --config=chokepoint --config.data.path=FOLDER

The protocols are ours, by unseen subject; they are not the dataset's own G1/G2 protocol.
"""

from ml_collections import ConfigDict

from marn_jax.configs import folder


def get_config() -> ConfigDict:
    config = folder.get_config()
    # The cameras of one sequence film the same walk, so they share a source and never pair.
    config.data.pattern = "**/{source}_C{camera}/{subject}/{frame}.pgm"
    config.data.cropped = True
    return config
