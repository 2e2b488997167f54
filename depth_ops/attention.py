"""Scaled dot-product attention, in each platform's fastest form."""

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from depth_ops import gpu
from depth_ops.dispatch import Forms, dispatch
from depth_ops.layers import Kernels

Heads = Float[Array, "b n heads d"]


def attend(q: Heads, k: Heads, v: Heads, *, kernels: Kernels = "auto") -> Heads:
    """The keys and values have one shape, which may differ from the queries' in length alone."""
    chex.assert_shape([k, v], (q.shape[0], k.shape[1], *q.shape[2:]))
    if kernels == "plain":
        return _by_xla(q, k, v)
    if q.dtype == jnp.bfloat16 and gpu.is_ampere_or_later():
        return _by_cudnn(q, k, v)
    return dispatch(Forms(_by_xla, _by_xla, _on_cpu), q, k, v)


def _by_xla(q: Heads, k: Heads, v: Heads) -> Heads:
    q, k, v = (x.swapaxes(1, 2) for x in (q * q.shape[-1] ** -0.5, k, v))
    logits = q @ k.mT
    weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(-1, keepdims=True)))
    # Dividing the narrow result, not the weights, saves a pass over the largest array.
    return ((weights @ v) / weights.sum(-1, keepdims=True)).swapaxes(1, 2)


def _by_cudnn(q: Heads, k: Heads, v: Heads) -> Heads:
    # cuDNN's gradient refuses an odd length, which a class token usually makes.
    batch, length = q.shape[:2]
    q, k, v = (jnp.pad(x, ((0, 0), (0, length % 2), (0, 0), (0, 0))) for x in (q, k, v))
    lengths = jnp.full(batch, length, jnp.int32)
    return jax.nn.dot_product_attention(q, k, v, key_value_seq_lengths=lengths, implementation="cudnn")[:, :length]


def _on_cpu(q: Heads, k: Heads, v: Heads) -> Heads:
    from depth_ops.cpu import attention

    return attention.attend(q, k, v)
