"""The `depth-jax` command. Each subcommand imports what it needs when it runs, so that `--help` is instant."""

import gc
import logging
import sys
from collections.abc import Sequence

from depth_jax.cli import process
from depth_jax.cli.arguments import parse
from depth_jax.errors import UserError


def script() -> int:
    """The entry point, which owns its process."""
    process.set_up()
    status = main()
    if "triton" not in sys.modules:  # It would report the objects that are left as leaks.
        gc.freeze()
    return status


def main(argv: Sequence[str] | None = None) -> int:
    loggers, handler = [*map(logging.getLogger, ("depth_jax", "depth_ops"))], logging.StreamHandler(sys.stdout)
    for logger in loggers:
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        logger.propagate = False
    try:
        args = parse(argv)
        for plugin in args.plugin:
            from depth_jax.configs import load_plugin

            load_plugin(plugin)
        return args.run(args) or 0
    except (UserError, OSError) as error:
        print(f"depth-jax: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
