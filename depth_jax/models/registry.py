"""The names that configs and model files use. Built-in models, parts and losses register here as anyone's do."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from ml_collections import ConfigDict

from depth_jax.configs import with_tuples
from depth_jax.errors import UserError, choose

Factory = TypeVar("Factory", bound=Callable[..., Any])


class Unregistered(UserError):
    pass


class Stage(NamedTuple):
    """A trained network inside a model."""

    source: str  # A model to take it from, or "" to train it first.
    recipe: Callable[[ConfigDict], ConfigDict]  # From the run's config to the one that would train it.
    shared: Sequence[str]  # The keys of `model` in which a given one must agree.
    frozen: bool = True


class Objective(NamedTuple):
    """What a model learns, if that is not depth."""

    maps: tuple[str, ...]  # Its targets' folders,
    read: Callable[..., Any]  # and their reader.
    loss: Callable[..., Any]  # Of its output and the views.
    score: Callable[..., Any]  # From a trained model and examples, to scores and a picture.
    metric: str  # The score whose highest value marks the best checkpoint.
    frozen: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class Entry:
    factory: Callable[..., Any]
    twin: Callable[..., Any] | None = None  # Makes the same module in PyTorch, for parity, ONNX and `torch` files.


@dataclasses.dataclass(frozen=True)
class EncoderEntry(Entry):
    tokens: bool = False  # It gives one map, at stride 16, so a neck draws the decoder's skips from the photo.


@dataclasses.dataclass(frozen=True)
class Family(Entry):
    """What a model needs beyond the contract. The functions take a config's `model` section, and `stages` all of it."""

    inputs: Sequence[str] | Callable[[ConfigDict], Sequence[str]] = ()  # Further keywords of its call.
    stride: int = 32  # What the sides of its input are multiples of.
    fold: Callable[[Any], Any] | None = None  # Rewrites its variables for inference.
    encoder: Callable[[ConfigDict], str] | None = None  # Names the encoder whose pretrained weights it starts from.
    stages: Callable[[ConfigDict], Mapping[str, Stage]] = lambda _: {}  # By their place in its variables.
    bounded: bool = False  # Its depth ends at `model.max_depth`.
    objective: Objective | None = None


E = TypeVar("E", bound=Entry)


class Registry(dict[str, E], Generic[E]):
    def __init__(self, kind: str, entry: type[E]) -> None:
        self._kind, self._entry = kind, entry

    def __missing__(self, name: str) -> E:
        raise Unregistered(
            f"Unknown {self._kind} {name!r}; choose from {', '.join(self)}, or pass --plugin with the file that "
            "registers it. From Python, import that file."
        )

    def register(self, name: str, **facts: Any) -> Callable[[Factory], Factory]:
        """A decorator for a class or a function. `facts` are its entry's fields. A file may run twice."""
        if not isinstance(name, str):
            raise UserError(f'Give the {self._kind} a name, as in @register_{self._kind}("mine").')

        def add(factory: Factory) -> Factory:
            if name in self and _origin(self[name].factory) != _origin(factory):
                raise UserError(f"There is already a {self._kind} named {name!r}. Register yours under another name.")
            self[name] = self._entry(factory, **facts)
            return factory

        return add

    def check(self, name: str, options: Mapping[str, Any], given: int = 0) -> dict[str, Any]:
        """Returns the defaults of the factory's parameters, after the first few, which are `given` to it."""
        parameters = list(inspect.signature(self[name].factory).parameters.values())[given:]
        defaults = {
            p.name: p.default for p in parameters if p.kind != p.VAR_KEYWORD and p.name not in ("name", "parent")
        }
        for key, value in with_tuples(dict(options)).items():
            if not _is_like(value, default := choose(f"option of the {self._kind} {name}:", key, defaults)):
                raise UserError(f"The option {key} of {name} cannot be {value!r}; expected a value like {default!r}.")
        return defaults

    def bind(self, name: str, options: Mapping[str, Any], given: int = 0, **settings: Any) -> functools.partial[Any]:
        """The factory with a user's `options`, and whichever of the `settings` it names."""
        factory, defaults = self[name].factory, self.check(name, options, given)
        bound = {key: x for key, x in settings.items() if key in defaults} | with_tuples(dict(options))
        if missing := [key for key, x in defaults.items() if x is inspect.Parameter.empty and key not in bound]:
            raise UserError(f"The {self._kind} {name} has no default for {', '.join(missing)}. Set it in its options.")
        return functools.partial(factory, **bound)


def with_settings(function: Callable[..., Any], **settings: Any) -> functools.partial[Any]:
    """`function` with those of `settings` that it names."""
    return functools.partial(
        function, **{k: x for k, x in settings.items() if k in inspect.signature(function).parameters}
    )


def _origin(factory: Any) -> str:
    return getattr(getattr(factory, "func", factory), "__qualname__", "")


def _is_like(value: Any, default: Any) -> bool:
    kinds: dict[type, Any] = {bool: (bool,), int: (int,), float: (int, float), str: (str,), tuple: (tuple,)}
    return type(default) not in kinds or type(value) in kinds[type(default)]


MODELS, ENCODERS = Registry("model", Family), Registry("encoder", EncoderEntry)
DECODERS, UPSAMPLERS, LOSSES = (Registry(kind, Entry) for kind in ("decoder", "upsampler", "loss"))
