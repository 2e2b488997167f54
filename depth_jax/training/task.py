"""What a run learns: from records to augmented views, and from views to a loss."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array
from ml_collections import ConfigDict

from depth_jax import losses
from depth_jax.camera import Framing, Size
from depth_jax.data import augment
from depth_jax.data.batches import Batch
from depth_jax.errors import choose
from depth_jax.models import Model, Variables, build_model, dtype_of, guide_arguments, initialize
from depth_jax.training.freezing import in_inference_mode, split_frozen
from depth_jax.training.optimizer import make_optimizer
from depth_jax.training.step import TrainState, train_step
from depth_jax.training.teacher import Teacher, hint_loss
from depth_jax.weights import Tensors, flatten, unflatten
from depth_ops import BATCH_AXIS, replicas

PROBE = "params/probe"  # Learnt beside the model when there are hints, and left out of its file.


@dataclasses.dataclass(frozen=True)
class Task:
    """Every method is pure. `tutor` is the teacher's variables, or None."""

    config: ConfigDict
    model: Model
    framing: Framing
    max_depth: float
    teacher: Teacher | None = None

    @property
    def optimizer(self) -> optax.GradientTransformation:
        return make_optimizer(self.config.optimizer, self.config.train.steps)

    @property
    def hints(self) -> float:
        return self.config.distill.hints if self.teacher else 0.0

    @property
    def frozen(self) -> tuple[str, ...]:
        """The config's frozen parts, and the trained networks inside a fusion network."""
        inner = ["guide_net"] if self.config.stages.joint else ["guide_net", "geometry"]
        return (*self.config.train.freeze, *(part for part in inner if getattr(self.model, part, None)))

    def canvas(self, shape: Size) -> Size:
        """The resolution at which views are drawn: the student's, or the teacher's if that is higher."""
        return max(shape, self.teacher.shape_for(shape, self.framing), key=math.prod) if self.teacher else shape

    def initial_state(self, key: Array, pretrained: Tensors) -> TrainState:
        tensors = flatten(initialize(build_model(self.config, path="plain"), key)) | pretrained
        if self.teacher and self.hints:
            tensors[PROBE] = jnp.zeros((_deepest_width(self.model) + 1, _deepest_width(self.teacher.model)))
        learnt, held = split_frozen(tensors, self.frozen, adapters=self.config.model.adapter_rank > 0)
        return TrainState(jnp.zeros((), jnp.int32), learnt, held, self.optimizer.init(learnt))

    def views(self, records: Batch, tutor: Variables | None, key: Array, shape: Size) -> Batch:
        """Augmented images of `shape`, their depth and other maps, and the teacher's labels."""
        frame_key, mix_key, color_key = jax.random.split(key, 3)
        options, area = self.config.augment, math.prod(self.config.data.view)
        views = augment.reframe(
            frame_key, records, framing=self.framing, shape=shape, canvas=self.canvas(shape), view=area, config=options
        )
        views = augment.mix(mix_key, views, options)
        images, labels = views.pop("image"), {}
        if self.teacher and tutor:  # It sees true colours at full resolution, which gives it the easier task.
            labels = self.teacher.label(tutor, images, shape, self.framing, bool(self.hints))
        images = jax.image.resize(images, (len(images), *shape, 3), "bilinear", precision=None)
        maps = {name: jax.image.resize(x, (len(x), *shape), "nearest") for name, x in views.items()}
        return {"image": augment.recolor(color_key, images, options), **maps, **labels}

    def encoded(self, tensors: Tensors, views: Batch) -> Batch:
        """`views` with a frozen encoder's maps added, so that `loss` need not run it."""
        maps = self.model.bind(unflatten(tensors)).encode(views["image"], train=False)
        return views | {f"encoded{stride}": x for stride, x in maps.items()}

    def loss(self, tensors: Tensors, views: Batch, key: Array) -> tuple[Array, Tensors]:
        def forward(model: Model) -> tuple[Array, Array | None]:
            cached = {int(n.removeprefix("encoded")): x for n, x in views.items() if n.startswith("encoded")}
            if not (cached or self.hints):
                return model(views["image"], *guide_arguments(views), train=True), None  # type: ignore[return-value]
            maps = optax.tree.cast(cached, dtype_of(model)) or model.encode(views["image"], train=True)
            return model.decode(views["image"], maps, train=True), maps[max(maps)]

        with in_inference_mode(self.frozen):
            collections = ["batch_stats", "intermediates"]
            result: Any = self.model.apply(unflatten(tensors), method=forward, mutable=collections, rngs=key)
        (depth, features), stats = result
        loss, sown = self._depth_loss(depth, views["depth"]), stats.pop("intermediates", {})
        if self.config.stages.joint and "coarse_depth" in sown:
            loss += self._depth_loss(sown["coarse_depth"][0], views["depth"])
        if self.teacher:
            weight = self.config.distill.weight
            loss = (1 - weight) * loss + weight * self._depth_loss(depth, views["teacher_depth"])
        if self.hints:
            loss += self.hints * hint_loss(features, views["teacher_features"], tensors[PROBE])
        return loss, flatten(stats)

    def step(
        self, state: TrainState, batch: Batch, tutor: Variables | None, shape: Size | None
    ) -> tuple[TrainState, Array]:
        """One update from records, which are viewed at `shape`, or with no shape, from views."""
        key = jax.random.fold_in(jax.random.key(self.config.seed), state.step)
        if replicas() > 1:  # Under `pmap`, each device augments its own frames.
            key = jax.random.fold_in(key, jax.lax.axis_index(BATCH_AXIS))
        view_key, loss_key = jax.random.split(key)
        views = self.views(batch, tutor, view_key, shape) if shape else batch
        accumulate = self.config.train.accumulate
        return train_step(state, views, loss_key, objective=self.loss, optimizer=self.optimizer, accumulate=accumulate)

    def _depth_loss(self, prediction: Array, target: Array) -> Array:
        options = self.config.loss
        known = {
            "l1_ssim": functools.partial(losses.l1_ssim, max_depth=self.max_depth, ssim_weight=options.ssim_weight),
            "log_gradient": functools.partial(losses.log_gradient, gradient_weight=options.gradient_weight),
            "mse": functools.partial(losses.mse, max_depth=self.config.model.max_depth),
        }
        return choose("loss.name", options.name, known)(prediction, target)


def _deepest_width(model: Model) -> int:
    encode = functools.partial(model.encoder.clone(kernels="plain").init_with_output, train=False)
    maps, _ = jax.eval_shape(encode, jax.random.key(0), jnp.zeros((1, 32, 32, 3)))
    return maps[max(maps)].shape[-1]
