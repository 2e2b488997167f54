"""The Cocktail Glass Network (Yu, Ko and Kim, IEEE Access 2021) as Flax Linen modules.

Arrays are channels-last. Blocks compute in the dtype of their input and keep float32 parameters.
"""

from cgn_jax.decoders import CocktailDecoder, UNetDecoder
from cgn_jax.folding import fold
from cgn_jax.network import CGN
from cgn_jax.unrolling import CSR, csr

__all__ = ["CGN", "CSR", "CocktailDecoder", "UNetDecoder", "csr", "fold"]
