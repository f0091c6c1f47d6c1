from dataclasses import dataclass

import tyro

from seqirl.cli.common import parse, print_json


@dataclass(frozen=True)
class Info:
    """Show what was built, and what runs on this machine."""

    json: tyro.conf.FlagCreatePairsOff[bool] = False
    """Print JSON."""


def main(arguments: list[str]) -> None:
    options = parse(Info, arguments)

    from seqirl.ops import info

    if options.json:
        print_json(info())
        return
    for name, value in info().items():
        print(f"{name}: {', '.join(map(str, value)) or 'none' if isinstance(value, list | tuple) else value}")
