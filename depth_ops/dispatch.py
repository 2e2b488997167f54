"""Lets a kernel stand in for XLA's form of an operation, wherever that is safe.

A kernel is opaque to JAX: it has no derivative, cannot be split among devices, and would tie an export to this
package. So the choice is a primitive, whose rules fall back on XLA's form, and only the form that runs is traced.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from depth_ops.cpu import ffi

Form = Callable[..., Array]


class Forms(NamedTuple):
    """Functions that compute the same array."""

    plain: Form  # The quickest to trace, which gives the result's type.
    xla: Form
    cpu: Form  # It computes in float32, and is given no wider or empty array.
    triton: Form | None = None  # If there is one, the caller has asked for it.

    def wrapped(self, in_xla: Callable[[Form], Form], in_kernel: Callable[[Form], Form]) -> "Forms":
        return Forms(*map(in_xla, self[:2]), *(form and in_kernel(form) for form in self[2:]))


@functools.partial(jax.jit, static_argnums=0)  # Operations of one shape share a trace.
def dispatch(forms: Forms, *arguments: Any) -> Array:
    leaves, tree = jax.tree.flatten(arguments)

    def on_leaves(form: Form) -> Form:
        return lambda *leaves: form(*jax.tree.unflatten(tree, leaves))

    return _choice.bind(*leaves, forms=forms.wrapped(on_leaves, on_leaves))


def _lower(context: mlir.LoweringRuleContext, *arrays: Any, forms: Forms, on_cpu: bool = False) -> Any:
    module, result = context.module_context, cast(Any, context.avals_out[0])
    is_local = not module.lowering_parameters.for_export and getattr(module.axis_context, "num_devices", 1) == 1
    if is_local and forms.triton:
        form = forms.triton
    elif is_local and on_cpu and all(map(_suits_cpu, context.avals_in)) and ffi.is_known():
        form = forms.cpu
    else:
        form = forms.xla
    return mlir.lower_fun(lambda *arrays: form(*arrays).astype(result.dtype), multiple_results=False)(context, *arrays)


def _suits_cpu(array: Any) -> bool:
    return array.dtype in (jnp.float32, jnp.bfloat16) and array.size > 0


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], *, forms: Forms) -> tuple[Array, Array]:
    moving = {index: tangent for index, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)}

    def of_moving(values: dict[int, Array]) -> Array:
        return forms.xla(*(values.get(index, x) for index, x in enumerate(primals)))

    return jax.jvp(of_moving, [{index: primals[index] for index in moving}], [moving])


def _batch(arrays: Sequence[Array], axes: Sequence[int | None], *, forms: Forms) -> tuple[Array, int]:
    """A kernel takes the entries in turn."""

    def in_turn(form: Form) -> Form:
        def mapped(*arrays: Array) -> Array:
            stacks = {i: jnp.moveaxis(arrays[i], axis, 0) for i, axis in enumerate(axes) if axis is not None}
            return jax.lax.map(lambda entry: form(*(entry.get(i, x) for i, x in enumerate(arrays))), stacks)

        return mapped

    return _choice.bind(*arrays, forms=forms.wrapped(functools.partial(jax.vmap, in_axes=tuple(axes)), in_turn)), 0


_choice = Primitive("fastest_form")
_choice.def_impl(lambda *arrays, forms: forms.xla(*arrays))  # Reached only under `jax.disable_jit`.
_choice.def_abstract_eval(lambda *types, forms: jax.make_jaxpr(forms.plain)(*types).out_avals[0])
mlir.register_lowering(_choice, _lower)
mlir.register_lowering(_choice, functools.partial(_lower, on_cpu=True), platform="cpu")
ad.primitive_jvps[_choice] = _jvp
batching.primitive_batchers[_choice] = _batch
