"""The command line.

A command is a module here, named in COMMANDS, with `main(arguments)`. It imports torch only after parsing, so that
--help answers at once.
"""

import importlib
import io
import os
import sys
from collections.abc import Sequence

from seqirl.errors import InputError

COMMANDS = {
    "train": "Train on your data, or on `oracle`, into a run directory",
    "sample": "Print samples from a run, one a line",
    "score": "Give each line of a file the learned metric, and show the spans it dislikes",
    "repair": "Mend the local faults in each line of a file",
    "evaluate": "Measure the quality and diversity of a run, or of a file of samples",
    "inspect": "Show how data is read, tokenized and split",
    "reproduce": "Run one of the papers' experiments, or the default recipe against tuned MLE",
    "report": "Make tables and plots over runs, with mean and spread over seeds",
    "bench": "Time the fused ops beside plain PyTorch on this machine",
    "info": "Show what was built, and what runs on this machine",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Samples are data, whatever the locale can spell.
    try:
        if command in ("-h", "--help"):
            print(_usage())
        elif command in COMMANDS:
            importlib.import_module(f"{__name__}.{command}").main(rest)
        else:
            raise InputError(f"unknown command {command!r}: choose from {', '.join(COMMANDS)}")
        sys.stdout.flush()
    except InputError as error:
        return _fail(str(error))
    except BrokenPipeError:
        # The reader has all it wants. Python flushes once more as it exits, which must go somewhere.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except KeyboardInterrupt:
        hints = {"train": "; the same command with --resume continues the run", "reproduce": "; repeat it to resume"}
        return _fail("interrupted" + hints.get(command, ""), 130)
    return 0


def _usage() -> str:
    commands = "\n".join(f"  {name:<10} {summary}" for name, summary in COMMANDS.items())
    return f"usage: seqirl COMMAND [--help] ...\n\nTrain sequence generators by inverse RL.\n\n{commands}"


def _fail(message: str, status: int = 1) -> int:
    print(f"seqirl: {' '.join(message.splitlines())}", file=sys.stderr)
    return status
