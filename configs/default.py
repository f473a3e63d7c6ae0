"""Every field at its default. Other configs start from here and say only what differs."""

from dataclasses import asdict
from functools import partial

from ml_collections import ConfigDict

from marn_jax.settings import Experiment


def get_config() -> ConfigDict:
    # Names and types are checked against `Experiment` once the overrides are in. Dictionaries
    # inside a section stay plain, so that a sweep's keys may hold dots.
    section = partial(ConfigDict, type_safe=False, convert_dict=False)
    defaults = asdict(Experiment())
    return section({k: section(v) if isinstance(v, dict) else v for k, v in defaults.items()})
