"""Forwards to `depth-jax train`."""

import sys

from depth_jax.allocator import restart_with_huge_pages
from depth_jax.cli import main

if __name__ == "__main__":
    restart_with_huge_pages()
    sys.exit(main(["train", *sys.argv[1:]]))
