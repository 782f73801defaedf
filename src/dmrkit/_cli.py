"""The ``dmrkit`` command."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from dmrkit._core.results import VERSION
from dmrkit._demo import demo


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command line."""
    parser = argparse.ArgumentParser(prog="dmrkit", description="Find differentially methylated regions.")
    parser.add_argument("--version", action="version", version=VERSION)
    commands = parser.add_subparsers(dest="command", required=True)
    command = commands.add_parser("demo", help="analyse a simulated study and compare the hits with the truth")
    command.add_argument(
        "--out", type=Path, default=Path("dmrkit-demo"), help="the output folder (default: %(default)s)"
    )
    options = parser.parse_args(argv)
    try:
        demo(options.out)
    except OSError as error:
        parser.exit(1, f"dmrkit: {error}\n")
