"""Scaled dot-product attention, in each platform's fastest form."""

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from depth_ops import gpu
from depth_ops.dispatch import Forms, dispatch, on_cpu
from depth_ops.layers import Kernels

Heads = Float[Array, "b n heads d"]


def attend(q: Heads, k: Heads, v: Heads, *, kernels: Kernels = "auto") -> Heads:
    """The keys and values have one shape, which may differ from the queries' in length alone."""
    chex.assert_shape([k, v], (q.shape[0], k.shape[1], *q.shape[2:]))
    if kernels == "plain":
        return _by_xla(q, k, v)
    if q.dtype == jnp.bfloat16 and gpu.is_ampere_or_later():
        return _by_cudnn(q, k, v)
    return (_recomputing if jax.default_backend() == "cpu" else _dispatched)(q, k, v)


def _dispatched(q: Heads, k: Heads, v: Heads) -> Heads:
    return dispatch(Forms(_by_xla, _by_xla, on_cpu("attention:attend")), q, k, v)


def _gradients_by_xla(q: Heads, k: Heads, v: Heads, d_out: Heads) -> tuple[Heads, ...]:
    return jax.vjp(_by_xla, q, k, v)[1](d_out)


_recomputing = jax.custom_vjp(_dispatched)
_GRADIENTS = Forms(_gradients_by_xla, _gradients_by_xla, on_cpu("attention:gradients"))
_recomputing.defvjp(lambda *heads: (_dispatched(*heads), heads), lambda heads, d: dispatch(_GRADIENTS, *heads, d))


def _by_xla(q: Heads, k: Heads, v: Heads) -> Heads:
    q, k, v = (x.swapaxes(1, 2) for x in (q * q.shape[-1] ** -0.5, k, v))
    logits = q @ k.mT
    weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(-1, keepdims=True)))
    # Dividing the narrow result, not the weights, saves a pass over the largest array.
    return ((weights @ v) / weights.sum(-1, keepdims=True)).swapaxes(1, 2)


def _cudnn(q: Heads, k: Heads, v: Heads) -> Heads:
    # cuDNN's gradient refuses an odd length, which a class token usually makes.
    batch, length = q.shape[:2]
    q, k, v = (jnp.pad(x, ((0, 0), (0, length % 2), (0, 0), (0, 0))) for x in (q, k, v))
    lengths = jnp.full(batch, length, jnp.int32)
    return jax.nn.dot_product_attention(q, k, v, key_value_seq_lengths=lengths, implementation="cudnn")[:, :length]


# Its own rule for `vmap` fails on those lengths, so a mapped axis joins the batch. Gradients go around this rule.
_mappable = jax.custom_batching.custom_vmap(_cudnn)
_by_cudnn = jax.custom_vjp(lambda q, k, v: _mappable(q, k, v))
_by_cudnn.defvjp(lambda *heads: jax.vjp(_cudnn, *heads), lambda pull, d_out: pull(d_out))


@_mappable.def_vmap
def _join_batches(count: int, are_mapped: list[bool], *heads: Array) -> tuple[Array, bool]:
    stacks = [
        x if mapped else jnp.broadcast_to(x, (count, *x.shape)) for x, mapped in zip(heads, are_mapped, strict=True)
    ]
    return _mappable(*(jax.lax.collapse(x, 0, 2) for x in stacks)).reshape(stacks[0].shape), True
