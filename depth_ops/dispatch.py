"""Lets a kernel stand in for XLA's form of an operation, wherever that is safe.

A kernel is opaque to JAX: it has no derivative, cannot be split among devices, and would tie an export to this
package. So the choice is a primitive, whose rules fall back on XLA's form, and only the form that runs is traced.
"""

import dataclasses
import functools
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from depth_ops.cpu import ffi

Form = Callable[..., Any]


class Forms(NamedTuple):
    """Functions that compute the same array, or the same tuple of them."""

    plain: Form  # The quickest to trace, which gives the result's type.
    xla: Form
    cpu: Form  # It computes in float32, and is given no wider or empty array.
    triton: Form | None = None  # If there is one, the caller has asked for it.

    def wrapped(self, in_xla: Callable[[Form], Form], in_kernel: Callable[[Form], Form]) -> "Forms":
        return Forms(*map(in_xla, self[:2]), *(form and in_kernel(form) for form in self[2:]))


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Static:
    """An argument that is not an array. The forms get its value."""

    value: Any


@functools.cache
def on_cpu(name: str) -> Form:
    """The function "module:name" of `cpu`. Numba takes a while to import, so it waits until a kernel is compiled."""
    return lambda *arguments: pkgutil.resolve_name(f"depth_ops.cpu.{name}")(*arguments)


@functools.partial(jax.jit, static_argnums=0)  # Operations of one shape share a trace.
def dispatch(forms: Forms, *arguments: Any) -> Any:
    leaves, tree = jax.tree.flatten(arguments)

    def on_leaves(form: Form) -> Form:
        def call(*leaves: Array) -> list[Array]:
            given = (x.value if isinstance(x, Static) else x for x in jax.tree.unflatten(tree, leaves))
            return jax.tree.leaves(form(*given))

        return call

    results = _choice.bind(*leaves, forms=forms.wrapped(on_leaves, on_leaves))
    return tuple(results) if len(results) > 1 else results[0]


def _lower(context: mlir.LoweringRuleContext, *arrays: Any, forms: Forms, is_cpu: bool = False) -> Any:
    module, types = context.module_context, cast(Any, context.avals_out)
    is_local = not module.lowering_parameters.for_export and getattr(module.axis_context, "num_devices", 1) == 1
    if is_local and forms.triton:
        form = forms.triton
    elif is_local and is_cpu and all(map(_suits_cpu, context.avals_in)) and ffi.is_known():
        form = forms.cpu
    else:
        form = forms.xla

    def typed(*arrays: Array) -> list[Array]:
        return [x.astype(kind.dtype) for x, kind in zip(form(*arrays), types, strict=True)]

    return mlir.lower_fun(typed, multiple_results=True)(context, *arrays)


def _suits_cpu(array: Any) -> bool:
    return array.dtype in (jnp.float32, jnp.bfloat16) and array.size > 0


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], *, forms: Forms) -> tuple[Any, Any]:
    moving = {index: tangent for index, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)}

    def of_moving(values: dict[int, Array]) -> Array:
        return forms.xla(*(values.get(index, x) for index, x in enumerate(primals)))

    return jax.jvp(of_moving, [{index: primals[index] for index in moving}], [moving])


def _batch(arrays: Sequence[Array], axes: Sequence[int | None], *, forms: Forms) -> tuple[Any, list[int]]:
    """A kernel takes the entries in turn."""

    def in_turn(form: Form) -> Form:
        def mapped(*arrays: Array) -> Array:
            stacks = {i: jnp.moveaxis(arrays[i], axis, 0) for i, axis in enumerate(axes) if axis is not None}
            return jax.lax.map(lambda entry: form(*(entry.get(i, x) for i, x in enumerate(arrays))), stacks)

        return mapped

    results = _choice.bind(*arrays, forms=forms.wrapped(functools.partial(jax.vmap, in_axes=tuple(axes)), in_turn))
    return results, [0] * len(results)


_choice = Primitive("fastest_form")
_choice.multiple_results = True
_choice.def_impl(lambda *arrays, forms: forms.xla(*arrays))  # Reached only under `jax.disable_jit`.
_choice.def_abstract_eval(lambda *types, forms: jax.make_jaxpr(forms.plain)(*types).out_avals)
mlir.register_lowering(_choice, _lower)
mlir.register_lowering(_choice, functools.partial(_lower, is_cpu=True), platform="cpu")
ad.primitive_jvps[_choice] = _jvp
batching.primitive_batchers[_choice] = _batch
