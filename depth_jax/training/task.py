"""What a run learns: from records to augmented views, and from views to a loss."""

import dataclasses
import functools
import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array
from ml_collections import ConfigDict

from depth_jax import runtime
from depth_jax.camera import Framing, Size
from depth_jax.data import augment
from depth_jax.data.batches import Batch
from depth_jax.errors import UserError
from depth_jax.inference.predictor import Predictor
from depth_jax.models import Tensors, Variables, family_of, flatten, unflatten
from depth_jax.models.building import as_maps, initialize, input_names
from depth_jax.models.registry import LOSSES, Objective
from depth_jax.training import losses
from depth_jax.training.parts import encoder_maps, in_inference_mode, split_frozen
from depth_jax.training.step import TrainState, make_optimizer, train_step
from depth_jax.training.teacher import hint_loss, label, view_of
from depth_ops import BATCH_AXIS, replicas, upcast

PROBE = "params/probe"  # Learnt beside the model when there are hints, and left out of its file.


@dataclasses.dataclass(frozen=True)
class Task:
    """Every method is pure."""

    config: ConfigDict
    model: nn.Module
    framing: Framing
    max_depth: float
    teacher: Predictor | None = None
    frozen_statistics: bool = False

    @property
    def optimizer(self) -> optax.GradientTransformation:
        return make_optimizer(self.config.optimizer, self.config.train.steps)

    @property
    def objective(self) -> Objective | None:
        return family_of(self.config).objective

    @property
    def hints(self) -> float:
        return self.config.distill.hints if self.teacher else 0.0

    @property
    def frozen(self) -> tuple[str, ...]:
        stages = [part for part, stage in family_of(self.config).stages(self.config).items() if stage.frozen]
        return *self.config.train.freeze, *stages, *(self.objective.frozen if self.objective else ())

    def at(self, step: int) -> "Task":
        """The task as it is once so many steps have been taken."""
        options = self.config.train
        return dataclasses.replace(self, frozen_statistics=step >= (1 - options.freeze_statistics) * options.steps)

    def canvas(self, shape: Size) -> Size:
        """The resolution at which views are drawn: the student's, or the teacher's if that is higher."""
        return max(shape, view_of(self.teacher, shape, self.framing).shape, key=math.prod) if self.teacher else shape

    def initial_state(self, key: Array, pretrained: Tensors) -> TrainState:
        tensors = flatten(initialize(self.config, key, self.framing.size)) | pretrained
        if self.teacher and self.hints:
            tensors[PROBE] = jnp.zeros((_deepest_width(self.model) + 1, _deepest_width(self.teacher.model)))
        trainable, frozen = split_frozen(tensors, self.frozen, adapters=self.config.model.adapter_rank > 0)
        return TrainState(jnp.zeros((), jnp.int32), trainable, frozen, self.optimizer.init(trainable))

    def views(self, records: Batch, teacher_variables: Variables | None, key: Array, shape: Size) -> Batch:
        """Augmented images of `shape`, their focal lengths, depth and other maps, and the teacher's labels."""
        frame_key, mix_key, color_key = jax.random.split(key, 3)
        options, area = self.config.augment, math.prod(self.config.data.view)
        views = augment.reframe(
            frame_key, records, framing=self.framing, shape=shape, canvas=self.canvas(shape), view=area, config=options
        )
        views, labels = augment.mix(mix_key, views, options), {}
        if self.teacher and teacher_variables:  # It sees true colours at full resolution: the easier task.
            labels = label(self.teacher, teacher_variables, views, shape, self.framing, bool(self.hints))
        images = jax.image.resize(views["image"], (len(views["image"]), *shape, 3), "bilinear", precision=None)
        maps = {name: jax.image.resize(x, (len(x), *shape), "nearest") for name, x in views.items() if x.ndim == 3}
        images = augment.recolor(color_key, images, options)
        images = augment.veil(jax.random.fold_in(color_key, 1), images, options.veil)
        return views | maps | labels | {"image": images}

    def encoded(self, tensors: Tensors, views: Batch) -> Batch:
        """`views` with the maps of a frozen `encode` added, so that `loss` need not run it."""
        with encoder_maps() as maps:
            self._apply(tensors, views, train=False)
        return views | {f"encoded{stride}": x for stride, x in maps.items()}

    def loss(self, tensors: Tensors, views: Batch, key: Array) -> tuple[Array, Tensors]:
        """Also gives the variables that the model changed, such as running statistics."""
        cached = {int(name.removeprefix("encoded")): x for name, x in views.items() if name.startswith("encoded")}
        mutable = nn.DenyList(("params", "batch_stats") if self.frozen_statistics else "params")
        with in_inference_mode(self.frozen), encoder_maps(optax.tree.cast(cached, runtime.best_dtype())) as features:
            output, changed = self._apply(tensors, views, train=True, mutable=mutable, rngs=key)
        sown, changed = changed.get("intermediates", {}), {n: x for n, x in flatten(changed).items() if n in tensors}
        if self.objective:
            return self.objective.loss(output, views), changed
        depth_loss = functools.partial(self._depth_loss, maps := as_maps(output))
        loss = depth_loss(views["depth"])
        if self.config.stages.joint and "coarse_depth" in sown:
            loss += self._depth_loss(as_maps(sown["coarse_depth"][0]), views["depth"])
        if self.teacher:
            weight = self.config.distill.weight
            loss = (1 - weight) * loss + weight * depth_loss(views["teacher_depth"])
        if self.hints:
            loss += self.hints * hint_loss(features[max(features)], views["teacher_features"], tensors[PROBE])
        if "error" in self.config.model.maps:
            loss += self.config.loss.error_weight * losses.error_loss(maps["error"], maps["depth"], views["depth"])
        if "sky" in self.config.model.maps:
            loss += self.config.loss.sky_weight * losses.sky_loss(maps["sky"], views["sky"], views["depth"])
        return loss, changed

    def step(
        self, state: TrainState, batch: Batch, teacher_variables: Variables | None, shape: Size | None
    ) -> tuple[TrainState, Array]:
        """One update from records, which are viewed at `shape`, or with no shape, from views."""
        key = jax.random.fold_in(jax.random.key(self.config.seed), state.step)
        if replicas() > 1:  # Under `pmap`, each device augments its own frames.
            key = jax.random.fold_in(key, jax.lax.axis_index(BATCH_AXIS))
        view_key, loss_key = jax.random.split(key)
        views = self.views(batch, teacher_variables, view_key, shape) if shape else batch
        accumulate = self.config.train.accumulate
        return train_step(state, views, loss_key, loss_of=self.loss, optimizer=self.optimizer, accumulate=accumulate)

    def _depth_loss(self, maps: dict[str, Any], target: Array) -> Array:
        """The config's, given whichever settings and further maps of the model's it names."""
        options = self.config.loss.to_dict()
        settings = {"config": self.config, "max_depth": self.max_depth} | maps
        function = LOSSES.bind(options.pop("name"), options.pop("options"), given=2, **options, **settings)
        loss = function(upcast(maps["depth"]), target)
        if jnp.ndim(loss):
            raise UserError(f"The loss {self.config.loss.name} gave shape {loss.shape}; expected one number.")
        return loss

    def _apply(self, tensors: Tensors, views: Batch, **options: Any) -> Any:
        inputs: Any = {name: views[name] for name in input_names(self.config)}
        return self.model.apply(unflatten(tensors), views["image"], **inputs, **options)


def _deepest_width(model: nn.Module) -> int:
    encode = functools.partial(model.init_with_output, method="encode", train=False)
    maps, _ = jax.eval_shape(encode, jax.random.key(0), jnp.zeros((1, 32, 32, 3)))
    return maps[max(maps)].shape[-1]
