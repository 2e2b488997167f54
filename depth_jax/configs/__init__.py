"""Finding and overriding configs, and running the files that users bring. The packaged recipes lie beside this."""

import ast
import contextlib
import copy
import importlib
import inspect
import os
import runpy
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from depth_jax.configs import base
from depth_jax.errors import UserError, choose


def packaged_configs() -> dict[str, Path]:
    files = sorted(Path(__file__).parent.glob("[a-z]*.py"))
    return {path.stem: path for path in files if path.stem not in ("base", "checks")}


def variants(name: str) -> list[str]:
    """Every full name of a packaged config."""
    known = runpy.run_path(str(packaged_configs()[name])).get("VARIANTS", ())
    return [f"{name}:{variant}" for variant in known] or [name]


def load_config(name: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Loads "FILE.py" or a packaged "NAME", either with an optional ":VARIANT", then sets dotted keys.

    An override that is a string is parsed as on the command line.
    """
    source, colon, variant = str(name).rpartition(":")
    if not colon or not variant.isidentifier():  # No variant, though perhaps a drive letter.
        source, variant = str(name), ""
    path = Path(source) if source.endswith(".py") else choose("config", source, packaged_configs())
    if not path.is_file():
        raise UserError(f"{path} does not exist. The packaged configs are {', '.join(packaged_configs())}.")
    with _importing_from(path.parent):
        get_config = runpy.run_path(str(path)).get("get_config")
        if not get_config:
            raise UserError(f"{path} must define get_config().")
        if variant and not inspect.signature(get_config).parameters:
            raise UserError(f"{source} has no variants; leave out ':{variant}'.")
        config = get_config(variant) if variant else get_config()
    return overridden(config, overrides or {})


def overridden(config: ConfigDict, overrides: Mapping[str, Any]) -> ConfigDict:
    """The same config, with a user's dotted keys checked and set."""
    for key, value in overrides.items():
        _override(config, key, value)
    return config


def load_plugin(source: str) -> None:
    """Runs a file, or imports a module, for what it registers."""
    with _importing_from(Path(source).parent):
        if Path(source).is_file():
            runpy.run_path(source)
            return
        try:
            importlib.import_module(source.lstrip(".") or "_")
        except ModuleNotFoundError as error:
            if not source.lstrip(".").startswith(error.name or ""):  # It exists, and lacks something of its own.
                raise
            raise UserError(f"The plugin {source} is neither a file nor a module that can be imported.") from None


@contextlib.contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    sys.path.insert(0, entry := str(folder.absolute()))
    try:
        yield
    finally:
        sys.path.remove(entry)


def with_tuples(settings: Any) -> Any:
    """JSON's lists as the tuples that configs hold."""
    if isinstance(settings, dict):
        return {key: with_tuples(x) for key, x in settings.items()}
    return tuple(map(with_tuples, settings)) if isinstance(settings, list | tuple) else settings


def changed(config: ConfigDict, changes: Mapping[str, Any]) -> ConfigDict:
    """A copy with these dotted keys set."""
    config = copy.deepcopy(config)
    config.update_from_flattened_dict(changes)
    return config


def leaves_of(config: ConfigDict, prefix: str = "") -> dict[str, Any]:
    leaves: dict[str, Any] = {}
    for key, value in config.items():
        leaves |= leaves_of(value, f"{prefix}{key}.") if isinstance(value, ConfigDict) else {prefix + key: value}
    return leaves


def _override(config: ConfigDict, key: str, value: Any) -> None:
    leaves, (section, _, name) = leaves_of(config), key.rpartition(".")
    if key.startswith("data.sets."):  # Naming a set adds it.
        label, example = section.removeprefix("data.sets."), choose("key of data.sets.NAME:", name, base.SET)
        config.data.sets[label] = base.SET | dict(config.data.sets.get(label, {}))
        leaves[key] = example
    elif section in base.OPTIONS:  # Whatever they are for checks them.
        with config[section].ignore_type():
            config[section][name] = with_tuples(_literal(value) if isinstance(value, str) else value)
        return
    if key not in leaves:
        section = key.split(".")[0]
        known = [name for name in leaves if name.split(".")[0] == section] or list(config)
        raise UserError(f"Unknown config key {key!r}; choose from {', '.join(known)}.")
    try:
        config.update_from_flattened_dict({key: _parse(value, leaves[key]) if isinstance(value, str) else value})
    except (TypeError, ValueError, SyntaxError, KeyError):
        raise UserError(f"{key} cannot be {value!r}; expected a value like {leaves[key]!r}.") from None


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text.capitalize() if text.lower() in ("true", "false") else text)
    except (ValueError, SyntaxError):
        return text


def _parse(text: str, example: Any) -> Any:
    """Reads `text` as the type of `example`. A tuple may be written (1, 2), 1,2 or 1x2."""
    if isinstance(example, str):
        return text
    if isinstance(example, bool):
        return {"true": True, "false": False}[text.lower()]
    if not isinstance(example, tuple):
        return type(example)(text)
    text = text.strip("()[] ")
    if not example or isinstance(example[0], str):
        return tuple(item.strip("'\" ") for item in text.split(",") if item.strip())
    return tuple(type(example[0])(item) for item in text.lower().replace("x", ",").split(",") if item.strip())
