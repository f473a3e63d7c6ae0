"""The one error that users are meant to see."""

import re
from collections.abc import Collection
from difflib import get_close_matches


class InputError(ValueError):
    """Something the user can fix. The message is one line and says how."""


class UnreadableError(InputError):
    """A video or picture gives no frames. In a dataset it is listed, and counts as a miss."""


class DamagedError(InputError):
    """Something that we stored has a part that is missing or is not as it was written."""


def require_choice(what: str, value: str, choices: Collection[str]) -> None:
    """Refuses a value that is not among the choices, suggesting the nearest."""
    if value in choices:
        return
    # Initials first: `train.lr` is spelt more like `train.loss` than like what it stands for.
    nearest = [each for each in choices if re.sub(r"(\w)[a-z]*(_|$)", r"\1", each) == value]
    nearest = nearest or get_close_matches(str(value), list(choices), n=1)
    hint = f"did you mean {nearest[0]!r}? " if nearest else ""
    raise InputError(f"unknown {what} {value!r}; {hint}choose from: {', '.join(choices)}")


def require_new_name(name: str, built_in: Collection[str]) -> None:
    if name in built_in or not str(name).isidentifier():
        raise InputError(f"cannot register {name!r}; choose a new name of letters, digits and _")


def require_registered(what: str, name: str, choices: Collection[str]) -> None:
    """As `require_choice`, where a config file can add to the choices."""
    try:
        require_choice(what, name, choices)
    except InputError as error:
        raise InputError(
            f"{error}; for one of your own, give the --config that registers it"
        ) from None
