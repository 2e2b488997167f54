"""Augmentation, as pure functions of a batch that run on the device inside the train step."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from depth_jax.camera import Framing, Size
from depth_jax.data.batches import Batch

Images = Float[Array, "b h w 3"]


def reframe(
    key: Array, batch: Batch, *, framing: Framing, shape: Size, canvas: Size, view: float, config: ConfigDict
) -> Batch:
    """Views each record's photo and maps through a randomly zoomed, turned, shifted and mirrored camera.

    The result covers an input of `shape`, sampled at the resolution `canvas`. Its "focal" is f, as fx and fy, and its
    depth comes multiplied by f0 / f. Beyond the frame, the photo is reflected and the depth is a hole. `view` is the
    share of the frame's area that the unzoomed training size takes in.
    """

    def one(key: Array, record: Batch) -> Batch:
        zoom_key, turn_key, shift_key, mirror_key, border_key, alias_key = jax.random.split(key, 6)
        frame = jnp.array(record["depth"].shape, jnp.float32)
        # In units of the focal length, a frame's area says how wide its camera sees, whatever its resolution.
        trained_area = math.prod(framing.size) / framing.focal**2
        focal_ratio = _zoom(zoom_key, config) * jnp.sqrt(trained_area / (view * jnp.prod(frame / record["focal"])))
        if config.fit:
            focal_ratio /= jnp.sqrt(overlap(frame / record["focal"], shape, framing))
        half = jnp.array(shape) / 2 / (focal_ratio * jnp.array([framing.fy, framing.fx]))
        v, u = (half[axis] * ((2 * jnp.arange(n) + 1) / n - 1) for axis, n in enumerate(canvas))
        v, u = v[:, None], u * jnp.where(jax.random.bernoulli(mirror_key, config.mirror), -1, 1)

        angle = math.radians(config.rotation) * _signed(turn_key)
        slack = jnp.abs(frame / 2 - half * record["focal"]) + 0.03 * frame
        centre = (frame - 1) / 2 + config.shift * slack * _signed(shift_key, (2,))
        rows = centre[0] + record["focal"][0] * (v * jnp.cos(angle) + u * jnp.sin(angle))
        columns = centre[1] + record["focal"][1] * (u * jnp.cos(angle) - v * jnp.sin(angle))

        # NYU's frames have a white border that people's photos lack, so most views hide it.
        margin = jnp.where(jax.random.bernoulli(border_key, 0.7), config.border * frame, 0)
        (rows, rows_inside), (columns, columns_inside) = (
            _reflect(x, margin[axis], frame[axis] - 1 - margin[axis]) for axis, x in enumerate((rows, columns))
        )
        nearest = jnp.rint(rows).astype(int), jnp.rint(columns).astype(int)
        maps = {name: x[nearest] for name, x in record.items() if x.ndim == 2}
        metres = record["depth_unit"] / focal_ratio / framing.gain(shape)
        maps["depth"] = jnp.where(rows_inside & columns_inside, maps["depth"] * metres, 0)
        maps["focal"] = focal_ratio * jnp.array([framing.fx, framing.fy])
        pixel = _reader(record["image"])
        steps = 2 * half * record["focal"] / jnp.array(canvas)  # Of the record's pixels, to each of the view's.
        if not config.aliasing:  # From no antialiasing to twice the usual, so that sharpness says nothing of distance.
            spread = 0.7 * jax.random.uniform(alias_key) * jnp.maximum(steps - 1.1, 0)
            return maps | {"image": _bilinear(pixel, rows, columns, spread)}
        # Four samples 0.4 pixels from the centre blur as much as an antialiased resize does.
        reach = jnp.where(jax.random.bernoulli(alias_key, config.aliasing), 0, 0.4)
        down, right = reach * steps
        samples = [pixel(jnp.rint(rows + i * down), jnp.rint(columns + j * right)) for i in (-1, 1) for j in (-1, 1)]
        return maps | {"image": sum(samples[1:], samples[0]) / 4}

    return jax.vmap(one)(jax.random.split(key, len(batch["image"])), batch)


def overlap(frame: Any, shape: Size, framing: Framing) -> Any:
    """The share of a frame that the largest view of `shape` inside it covers. `frame` is its sides in focal lengths."""
    ratio = frame[1] / frame[0] / (shape[1] / framing.fx / (shape[0] / framing.fy))
    return ratio.clip(max=1) / ratio.clip(min=1)


def mix(key: Array, views: Batch, config: ConfigDict) -> Batch:
    """Joins some images with their neighbour in the batch: along a straight cut, by blending, which voids depth, or
    with its nearer surfaces in front. Those have edges that depth and colour agree on exactly, unlike a sensor's.
    """
    if not (config.collage or config.blend or config.occlusion):
        return views
    draws = jax.random.uniform(key, (4, len(views["image"]), 1, 1))
    is_mixed = (draws[0] < config.collage + config.occlusion) | (draws[0] > 1 - config.blend)
    # The branch also keeps XLA from fusing all this with the sampling, which a CPU runs several times slower.
    return jax.lax.cond(is_mixed.any(), lambda views: _mixed(views, draws, config), lambda views: views, views)


def _mixed(views: Batch, draws: Array, config: ConfigDict) -> Batch:
    images, (kind, offset, lean, weight) = views["image"], draws
    v, u = jnp.linspace(-1, 1, images.shape[1])[:, None], jnp.linspace(-1, 1, images.shape[2])
    cut = (kind < config.collage) & (u + 0.6 * (lean - 0.5) * v > 1.4 * (offset - 0.5))
    if config.occlusion:
        other = jnp.roll(views["depth"], 1, axis=0)
        is_nearer = (other > 0) & (other < (0.5 + 0.35 * weight) * views["depth"])
        cut |= (kind >= config.collage) & (kind < config.collage + config.occlusion) & is_nearer
    blended = kind > 1 - config.blend
    share = jnp.where(blended, 0.5 * weight, cut)[..., None]
    maps = {name: jnp.where(cut, jnp.roll(x, 1, axis=0), x) for name, x in views.items() if x.ndim == 3}
    maps["depth"] = jnp.where(blended, 0, maps["depth"])
    return views | maps | {"image": images + share * (jnp.roll(images, 1, axis=0) - images)}


def recolor(key: Array, images: Images, config: ConfigDict) -> Images:
    """Varies brightness, contrast and saturation, then what differs between cameras: white balance, gamma, noise."""
    tone_key, cast_key, noise_key = jax.random.split(key, 3)
    brightness, contrast, saturation, gamma, noise = _signed(tone_key, (5, len(images), 1, 1, 1))
    if config.color:
        images = jnp.minimum(images * (1 + config.color * brightness), 1)
        red, green, blue = jnp.split(images, 3, axis=-1)  # A reduction over three values is slow on a CPU.
        grey = 0.299 * red + 0.587 * green + 0.114 * blue
        images = grey + (images - grey) * (1 + config.color * saturation)
        mean = grey.mean((1, 2), keepdims=True)
        images = jnp.clip(mean + (images - mean) * (1 + config.color * contrast), 0, 1)
    rows = images.reshape(*images.shape[:2], -1)  # A CPU would not vectorise a loop over three colours.
    if config.cast:
        balance = jnp.tile(1 + config.cast * _signed(cast_key, (len(images), 1, 3)), images.shape[2])
        rows = jnp.exp(jnp.log(rows + 1e-9) * jnp.exp(2 * config.cast * gamma[..., 0])) * balance
    if config.noise:  # Random numbers are dear, so the batch shares them.
        rows += config.noise * jnp.maximum(noise[..., 0], 0) * jax.random.normal(noise_key, rows.shape[1:])
    return jnp.clip(rows, 0, 1).reshape(images.shape)


def veil(key: Array, images: Images, share: float) -> Images:
    """Hides about a `share` of the images, or a side of them, behind a blank, blotches or noise.

    Their depth stays, so a model learns how wrong it is where the photo gives no evidence.
    """
    if not share:
        return images
    count, (choice_key, cover_key) = math.ceil(share * len(images)), jax.random.split(key)
    chosen = jax.random.bernoulli(choice_key, share * len(images) / count, (count, 1, 1, 1))
    return jax.lax.cond(chosen.any(), lambda images: _veiled(cover_key, images, chosen), lambda images: images, images)


def _veiled(key: Array, images: Images, chosen: Array) -> Images:
    count, (_, height, width, _) = len(chosen), images.shape
    draw_key, tint_key, blotch_key, noise_key = jax.random.split(key, 4)
    level, tint, contrast, grain, angle, offset = jax.random.uniform(draw_key, (6, count, 1, 1, 1))
    blotches = jax.image.resize(_signed(blotch_key, (count, 9, 12, 3)), (count, height, width, 3), "bilinear")
    pattern = jnp.where(grain < 0.3, blotches, _signed(noise_key, (count, height, width, 3)))
    color = 1.6 * level - 0.3 + jnp.maximum(tint - 0.6, 0) * _signed(tint_key, (count, 1, 1, 3))
    cover = jnp.clip(color + jnp.maximum(contrast - 0.35, 0) * pattern, 0, 1)
    v, u = jnp.linspace(-1, 1, height)[:, None, None], jnp.linspace(-1, 1, width)[:, None]
    hidden = (offset > 0.3) | (v * jnp.cos(2 * jnp.pi * angle) + u * jnp.sin(2 * jnp.pi * angle) > 3 * offset - 0.4)
    return images.at[:count].set(jnp.where(hidden & chosen, cover, images[:count]))


def _signed(key: Array, shape: tuple[int, ...] = ()) -> Array:
    return jax.random.uniform(key, shape, minval=-1)


def _zoom(key: Array, config: ConfigDict) -> Array:
    least, most = config.zoom
    if config.zoom_peaked and least < most:
        peak = min(max(1, least), most)
        return jnp.exp(jax.random.triangular(key, math.log(least), math.log(peak), math.log(most)))
    return jax.random.uniform(key, minval=least, maxval=most)


def _reflect(x: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """Folds pixel coordinates into [low, high], and says which were within half a pixel of it already."""
    span = high - low
    return high - jnp.abs((x - low) % (2 * span) - span), (x > low - 0.5) & (x < high + 0.5)


def _reader(image: Array) -> Callable[[Array, Array], Array]:
    """Reads an 8-bit photo at whole coordinates. Packing a pixel into one word makes that one gather, not three."""
    height, width, _ = image.shape
    packed = functools.reduce(jnp.bitwise_or, [image[..., c].astype(jnp.uint32) << 8 * c for c in range(3)]).ravel()

    def pixel(rows: Array, columns: Array) -> Array:
        index = rows.astype(int).clip(0, height - 1) * width + columns.astype(int).clip(0, width - 1)
        words = packed.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
        return ((words[..., None] >> jnp.array([0, 8, 16], jnp.uint32)) & 255) / 255

    return pixel


def _bilinear(
    pixel: Callable[[Array, Array], Array], rows: Array, columns: Array, spread: Array
) -> Float[Array, "h w 3"]:
    """Between four pixels that lie at least `spread` from the place on each axis, which blurs at no cost."""
    (top, bottom), (left, far) = (
        (jnp.floor(x - s), jnp.floor(x + s) + 1) for x, s in zip((rows, columns), spread, strict=True)
    )
    down, right = ((rows - top) / (bottom - top))[..., None], ((columns - left) / (far - left))[..., None]
    upper, lower = ((1 - right) * pixel(row, left) + right * pixel(row, far) for row in (top, bottom))
    return (1 - down) * upper + down * lower
