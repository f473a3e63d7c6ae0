"""Flags, the list of commands, and the turning of errors into one line.

Commands import what they need when they run, so that `--help` is instant.
"""

import io
import os
import sys
from collections.abc import Sequence

from absl import flags

from marn_jax import __version__
from marn_jax.cli import commands
from marn_jax.errors import InputError, require_choice
from marn_jax.libraries import quieten_libraries
from marn_jax.user_code import blame

_OWNERS = {"restart": ("run", "train", "sweep"), "out": ("embed",), "extras": ("embed",)}
_EXAMPLES = """\
Any field of the config is set as --config.FIELD=VALUE. Examples:
  marn run
  marn run --config=features --config.data.path=mine.npz --workdir=runs/mine
  marn compare first.mp4 second.jpg --figure=attention.png
  marn sweep --config=ablate_modes --config.data.path=/data/lfw --shard=0/4"""


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Names may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _run(sys.argv[1:] if arguments is None else arguments)
    except BrokenPipeError:  # As in `marn detect video.mp4 | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, flags.Error, OSError) as error:
        sys.exit("error: " + " ".join(str(error).splitlines()))
    except KeyboardInterrupt as stop:
        print(
            f"{str(stop) or 'interrupted'}; the same command carries on from here", file=sys.stderr
        )
        sys.exit(130)
    except Exception as error:
        if not (place := blame(error)):
            raise
        sys.exit(f"error: {place.splitlines()[0]} (marn_jax.run gives the whole traceback)")


def _define_flags() -> flags.FlagValues:
    defined = flags.FlagValues()
    for name, text in {
        "config": "A file, or a bundled config's name. Default: the workdir's, or quickstart.",
        "workdir": "Where the run is kept. Default: runs/<config's name>.",
        "shard": "i/n: do only the i-th of n shares of the work, counting from 0.",
        "coordinator": "ADDRESS:PORT of host 0, for several hosts outside Slurm or a TPU pod.",
        "host": "i/n: which of the n hosts this is, with --coordinator.",
        "aggregator": "compare: a trained workdir. Default: sface, the bundled weights.",
        "detector": "compare, detect FILE, embed FILE: yunet (the default), mtcnn or mtcnn=FOLDER.",
        "out": "embed: also write the features and their extras into this .npz.",
        "extras": "embed --out: further extras to write, such as last_map,style.",
        "figure": "compare: draw the frames with their weights into this picture.",
    }.items():
        flags.DEFINE_string(name, None, text, flag_values=defined)
    flags.DEFINE_integer(
        "frame_step",
        1,
        "compare, detect FILE, embed FILE: use every n-th frame.",
        1,
        flag_values=defined,
    )
    flags.DEFINE_bool(
        "distributed", False, "Run on all hosts of a Slurm job or TPU pod.", flag_values=defined
    )
    for name, text in {
        "restart": "run, train, sweep: delete what the workdir holds, and start over.",
        "trust_code": "compare: run the aggregator_source.py that comes with the aggregator.",
    }.items():
        flags.DEFINE_bool(name, False, text, flag_values=defined)
    flags.DEFINE_bool("json", False, "compare: print JSON.", flag_values=defined)
    flags.DEFINE_bool("version", False, "Print the version.", flag_values=defined)
    flags.DEFINE_bool("help", False, "Print this text.", short_name="h", flag_values=defined)
    return defined


def _run(arguments: Sequence[str]) -> None:
    defined = _define_flags()
    rest, overrides = _split_overrides(arguments)
    name, *operands = defined(["marn", *rest])[1:] or ["run"]
    if defined.help or defined.version:
        print(_usage(defined) if defined.help else f"marn-jax {__version__}")
        return
    require_choice("command", name, commands.COMMANDS)
    for flag, owners in _OWNERS.items():
        if defined[flag].value and name not in owners:
            raise InputError(f"--{flag} goes with {', '.join(owners)}, not with {name}")
    quieten_libraries()
    commands.COMMANDS[name](commands.Invocation(operands, defined, overrides))


def _split_overrides(arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Takes out `--config.FIELD=VALUE`, `--config.FIELD VALUE` and the bare `--config.SWITCH`."""
    waiting, rest, overrides = list(arguments), [], {}
    while waiting:
        argument = waiting.pop(0)
        if not argument.startswith("--config."):
            rest.append(argument)
            continue
        field, equals, value = argument.removeprefix("--config.").partition("=")
        if not equals:
            value = waiting.pop(0) if waiting and not waiting[0].startswith("--") else "true"
        overrides[field] = value
    return rest, overrides


def _usage(defined: flags.FlagValues) -> str:
    lines = ["usage: marn [COMMAND] [FLAGS]", "", "Commands:"]
    lines += [f"  {name:10}{command.__doc__}" for name, command in commands.COMMANDS.items()]
    lines += [
        "",
        "Flags:",
        *(f"  --{name:13}{defined[name].help}" for name in defined if name != "h"),
    ]
    lines += ["", "Bundled configs: " + ", ".join(commands.bundled_configs()), "", _EXAMPLES]
    return "\n".join(lines)
