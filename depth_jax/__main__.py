"""`python -m depth_jax` is `depth-jax`."""

import sys

from depth_jax.cli import main

sys.exit(main())
