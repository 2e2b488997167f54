"""Forwards to `depth-jax train`."""

import sys

from depth_jax.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
