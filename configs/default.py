"""Every field at its default. Other configs start from here and say only what differs."""

from dataclasses import asdict

from ml_collections import ConfigDict

from marn_jax.settings import Experiment


def get_config() -> ConfigDict:
    # Names and types are checked against `Experiment` once the overrides are in.
    return ConfigDict(asdict(Experiment()), type_safe=False, allow_dotted_keys=True)
