"""`python -m depth_jax` is `depth-jax`."""

import sys

from depth_jax.cli import script

sys.exit(script())
