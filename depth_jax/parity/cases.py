"""What `depth-jax parity` runs."""

import concurrent.futures
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import skimage.data
from ml_collections import ConfigDict

from depth_jax.configs import load_config, variants
from depth_jax.configs.checks import check_config
from depth_jax.io.images import read_photo
from depth_jax.models import TrainedModel, input_names
from depth_jax.parity import functions, fused
from depth_jax.parity.checks import Check
from depth_jax.parity.networks import check_network, check_steps, check_trained
from depth_jax.reference import losses
from depth_ops import gpu

Cases = dict[str, Callable[[], list[Check]]]

# A small encoder where the case is about something else. Each real encoder has a case of its own.
_SMALL = {"model.encoder": "mobilenet_mini"}
_SMALL_GRID: dict[str, object] = {"model.grid.widths": (4, 8)}


def run(cases: Sequence[Callable[[], list[Check]]]) -> Iterator[list[Check]]:
    """Each case's checks, in order. Two run at a time, since compiling is most of the work and uses one core."""
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        yield from pool.map(operator.call, cases)


def config_cases(name: str, config: ConfigDict) -> Cases:
    check_config(config)
    cases: Cases = {name: functools.partial(check_network, config)}
    if hasattr(losses, config.loss.name) and not input_names(config):  # The reference can take the same steps.
        cases[f"{name}-steps"] = functools.partial(check_steps, config)
    return cases


def model_cases(model: str, image: Path | None) -> Cases:
    """The default `image` is Middlebury's motorcycle (Scharstein et al., 2014), which scikit-image ships."""
    photo = read_photo(image or Path(skimage.data.__file__).with_name("motorcycle_left.png"))
    return {model: functools.partial(check_trained, TrainedModel.load(model), photo.pixels)}


def all_cases() -> Cases:
    """Every function and network, and the steps of three recipes. `cgn_kitti` has the networks of `cgn_nyu`."""
    networks = {name: load_config(name) for name in (*variants("cgn_nyu"), "labeled:indoor_base")}
    networks["general:base"] = load_config("general:base")
    networks |= {name: load_config(name, _SMALL) for name in variants("cgn_upsamplers")}
    networks["linear-dense3"] = load_config(
        "demo", {"model.upsampler.stretch": "linear", "model.upsampler.branch": "dense3"}
    )
    grid = {"model.grid.features": "homogeneous", "model.grid.color": "gray", "model.grid.slice": "nearest"}
    networks["bgrid_nyu:geometry"] = load_config("bgrid_nyu:geometry")
    networks["grid-options"] = load_config("bgrid_nyu:geometry", grid | _SMALL_GRID)
    networks["labeled:bgrid"] = load_config("labeled:bgrid", _SMALL_GRID | {"model.guides.size": (48, 80)})
    half = ("cgn_nyu:proposed2", "cgn_nyu:proposed3", "labeled:indoor_base")
    cases: Cases = functions.CASES | fused.cases("auto") | (fused.cases("fused") if gpu.can_fuse() else {})
    cases |= {name: functools.partial(check_network, config, half=name in half) for name, config in networks.items()}
    recipes = ("cgn_nyu:proposed2", "labeled:indoor_base", "labeled:geometry")
    return cases | {f"{name}-steps": functools.partial(check_steps, load_config(name, _SMALL_GRID)) for name in recipes}
