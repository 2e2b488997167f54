"""Forwards to `depth-jax train`."""

import os
import sys

if __name__ == "__main__":
    os.execv(sys.executable, [sys.executable, "-m", "depth_jax", "train", *sys.argv[1:]])
