"""Single passes over a map, for which a CPU has kernels."""

import functools

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from depth_ops.dispatch import Form, Forms, Static, dispatch, on_cpu
from depth_ops.layers import Activation, Kernels, identity, upcast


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


@jax.custom_vjp
def channel_sums(a: Float[Array, "*b c"], b: Float[Array, "*b c"]) -> Float[Array, "2 c"]:
    """Of `a` and of `a * b`, in float32 at least."""
    return dispatch(Forms(_sums_by_xla, _sums_by_xla, on_cpu("passes:channel_sums")), a, b)


channel_sums.defvjp(
    lambda a, b: (channel_sums(a, b), (a, b)),
    lambda saved, d: ((d[0] + d[1] * saved[1]).astype(saved[0].dtype), (d[1] * saved[0]).astype(saved[1].dtype)),
)


@functools.partial(jax.custom_vjp, nondiff_argnums=(4,))
def affine(x: Float[Array, "*b c"], scale: Array, shift: Array, residual: Array | None, clamp: Activation) -> Array:
    """clamp(x * scale + shift + residual), for one of `CLAMPS`. Its gradients take one pass."""
    return dispatch(
        Forms(plain_affine, plain_affine, on_cpu("passes:affine")), x, scale, shift, residual, Static(clamp)
    )


def plain_affine(x: Array, scale: Array, shift: Array, residual: Array | None, clamp: Activation) -> Array:
    z = (x * scale + shift).astype(x.dtype)
    return clamp(z if residual is None else z + residual)


def _affine_saving(x: Array, scale: Array, shift: Array, residual: Array | None, clamp: Activation) -> tuple:
    z = affine(x, scale, shift, residual, clamp)
    return z, (x, scale, x if clamp is identity else z, None if residual is None else ())


def _affine_gradients(clamp: Activation, saved: tuple, dz: Array) -> tuple:
    x, scale, z, residual = saved
    forms = Forms(_gradients_by_xla, _gradients_by_xla, on_cpu("passes:affine_gradients"))
    dx, (d_shift, d_scale) = dispatch(forms, x, scale, z, dz, Static(clamp))
    return dx, d_scale, d_shift, None if residual is None else _through(clamp, z, dz)


affine.defvjp(_affine_saving, _affine_gradients)


def _gradients_by_xla(x: Array, scale: Array, z: Array, dz: Array, clamp: Activation) -> tuple[Array, Array]:
    dz = _through(clamp, z, dz)
    return (dz * scale).astype(x.dtype), _sums_by_xla(dz, x)


def _through(clamp: Activation, z: Array, dz: Array) -> Array:
    """A clamp passes a cotangent wherever its output is not at a bound."""
    return jax.vjp(clamp, z)[1](dz)[0]


def _sums_by_xla(a: Array, b: Array) -> Array:
    return jnp.stack([x.sum(range(a.ndim - 1)) for x in (upcast(a), upcast(a) * b)])


def _run(by_xla: Form, kernel: Form, kernels: Kernels, *arrays: Array) -> Array:
    return by_xla(*arrays) if kernels == "plain" else dispatch(Forms(by_xla, by_xla, kernel), *arrays)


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
