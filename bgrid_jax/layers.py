"""What the paper's networks share."""

from jaxtyping import Array, Float

Image = Float[Array, "b h w 3"]
Map = Float[Array, "b h w c"]
Grid = Float[Array, "b y x z c"]
Depth = Float[Array, "b h w"]

HEAD_BIAS = -1.0  # A sigmoid head starts at 27% of its range: 2.7 m of 10.
