"""Models by name: the registry, each built-in family, and their files."""

from depth_jax.models import bgrid, cgn, guides  # noqa: F401  They register themselves.
from depth_jax.models.building import Variables, build_model, family_of, input_names, variable_shapes
from depth_jax.models.files import TrainedModel
from depth_jax.models.registry import DECODERS, ENCODERS, LOSSES, MODELS, UPSAMPLERS
from depth_jax.models.tensors import Tensors, flatten, unflatten

__all__ = ["Tensors", "TrainedModel", "Variables", "build_model", "family_of", "flatten", "input_names", "unflatten"]
__all__ += ["variable_shapes"]

register_model, register_loss = MODELS.register, LOSSES.register
register_encoder, register_decoder, register_upsampler = ENCODERS.register, DECODERS.register, UPSAMPLERS.register
