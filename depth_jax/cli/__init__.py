"""The `depth-jax` command. Each subcommand imports what it needs when it runs, so that `--help` is instant."""

import gc
import logging
import signal
import sys
from collections.abc import Sequence

from depth_jax.allocator import restart_with_huge_pages
from depth_jax.cli.arguments import parse
from depth_jax.errors import UserError


def script() -> int:
    """The entry point, which owns its process."""
    restart_with_huge_pages()
    # Importing and tracing make a million objects that last. Searching them for cycles, as they are made and again
    # at exit, would be a sixth of a short run.
    gc.set_threshold(100_000)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # So that drafts are cleared away.
    status = main()
    if "triton" not in sys.modules:  # It would report the objects that are left as leaks.
        gc.freeze()
    return status


def main(argv: Sequence[str] | None = None) -> int:
    loggers, handler = (
        [logging.getLogger(name) for name in ("depth_jax", "depth_ops")],
        logging.StreamHandler(sys.stdout),
    )
    for logger in loggers:
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        logger.propagate = False
    try:
        args = parse(argv)
        return args.run(args) or 0
    except (UserError, OSError) as error:
        print(f"depth-jax: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
