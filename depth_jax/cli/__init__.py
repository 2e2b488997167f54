"""The `depth-jax` command. Each subcommand imports what it needs when it runs, so that `--help` is instant."""

import logging
import sys
from collections.abc import Sequence

from depth_jax.allocator import restart_with_huge_pages
from depth_jax.cli.arguments import parse
from depth_jax.errors import UserError


def script() -> int:
    """The entry point, which owns its process."""
    restart_with_huge_pages()
    return main()


def main(argv: Sequence[str] | None = None) -> int:
    logger, handler = logging.getLogger("depth_jax"), logging.StreamHandler(sys.stdout)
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
        logger.removeHandler(handler)
