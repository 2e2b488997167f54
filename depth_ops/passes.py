"""Single passes over a map, for which a CPU has kernels."""

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from depth_ops.dispatch import Form, Forms, dispatch
from depth_ops.layers import Kernels, upcast


def exp_of_sum(
    across: Float[Array, "*h w k c"], down: Float[Array, "*h k w c"], cap: float, *, kernels: Kernels = "auto"
) -> Float[Array, "*h k w k c"]:
    """out[r, a, c, b] = exp(min(across[r, c, b] + down[r, a, c], cap)), for a `cap` of up to 88."""
    chex.assert_shape(down, (*across.shape[:-3], across.shape[-2], across.shape[-3], across.shape[-1]))
    return _run(_exp_by_xla, _exp_on_cpu, kernels, across, down, jnp.full(1, cap, across.dtype))


def layer_norm(
    x: Float[Array, "*b c"], scale: Array, bias: Array, epsilon: float, *, kernels: Kernels = "auto"
) -> Array:
    """In float32 at least."""
    chex.assert_shape([scale, bias], x.shape[-1:])
    x = upcast(x)
    return _run(_norm_by_xla, _norm_on_cpu, kernels, x, scale, bias, jnp.full(1, epsilon, x.dtype))


def _run(by_xla: Form, on_cpu: Form, kernels: Kernels, *arrays: Array) -> Array:
    return by_xla(*arrays) if kernels == "plain" else dispatch(Forms(by_xla, by_xla, on_cpu), *arrays)


def _exp_by_xla(across: Array, down: Array, cap: Array) -> Array:
    return jnp.exp(jnp.minimum(across[..., None, :, :, :] + down[..., None, :], cap))


def _exp_on_cpu(across: Array, down: Array, cap: Array) -> Array:
    from depth_ops.cpu import passes

    y = passes.exp_of_sum(across.reshape(-1, *across.shape[-3:]), down.reshape(-1, *down.shape[-3:]), cap)
    return y.reshape(*down.shape[:-1], *across.shape[-2:])


def _norm_by_xla(x: Array, scale: Array, bias: Array, epsilon: Array) -> Array:
    mean = x.mean(-1, keepdims=True)
    variance = jnp.maximum(jnp.square(x).mean(-1, keepdims=True) - jnp.square(mean), 0)
    return (x - mean) * (jax.lax.rsqrt(variance + epsilon) * scale) + bias


def _norm_on_cpu(x: Array, scale: Array, bias: Array, epsilon: Array) -> Array:
    from depth_ops.cpu import passes

    return passes.layer_norm(x.reshape(-1, x.shape[-1]), scale, bias, epsilon).reshape(x.shape)
