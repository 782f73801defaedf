"""The ``dmrkit`` command."""

import signal
from collections.abc import Sequence

from dmrkit._cli.options import make_parser


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command line."""
    parser = make_parser()
    options = parser.parse_args(argv)
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    # A request to terminate cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        from dmrkit._cli.commands import execute  # noqa: PLC0415 (slow to import)

        if (fault := execute(parser.options_of(options.command), options)) is not None:
            parser.exit(1, f"dmrkit: {fault}\n")
    except KeyboardInterrupt:
        parser.exit(130, "dmrkit: interrupted; nothing was written.\n")
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
