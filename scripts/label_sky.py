"""Writes a mask of the sky for each outdoor photo. The masks are model-labelled, with no person's help.

Plain sky is easy to find by its colour, and so is much that is not sky. A linear probe of DINOv2's tokens learns from
those cells, and goes on to clouds and white walls. GrabCut then moves its edges onto the photo's.

Run: python scripts/label_sky.py DATA/photos/outdoor_* --indoors DATA/photos/room_houses_1* --out sky
"""

import argparse
from pathlib import Path

import jax
import numpy as np
import scipy.optimize
import scipy.special
from PIL import Image

from cgn_jax.encoders import DINOv2
from depth_jax.io.images import Pixels, read_photo, resize_photo, resize_prediction
from depth_jax.io.opencv import cv2
from depth_jax.models import unflatten
from depth_jax.models.pretrained import find_pretrained, read_pretrained

WIDE, USUAL = (16, 52), (24, 32)  # Cells.


def seeds(photo: Pixels, cells: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The cells that are surely sky, and those that surely are not."""
    red, green, blue = np.moveaxis(photo.astype(np.float32), -1, 0)
    smooth = cv2.morphologyEx(photo, cv2.MORPH_GRADIENT, np.ones((3, 3))).max(-1) < 12
    skylike = ((blue > red + 15) & (blue > green - 3) & (blue > 140)) | (photo.min(-1) > 215)
    _, regions = cv2.connectedComponents((smooth & skylike).astype(np.uint8))
    above = np.isin(regions, regions[:2][regions[:2] > 0])
    unlike = (blue < 80) | (blue < green - 20) | (blue < red - 40)

    def share(mask: np.ndarray) -> np.ndarray:
        return cv2.resize(mask.astype(np.float32), cells[::-1], interpolation=cv2.INTER_AREA)

    is_low = np.arange(cells[0])[:, None] > 0.65 * cells[0]
    return (share(above) > 0.9) & ~is_low, is_low | (share(unlike) > 0.7) | (share(~smooth & ~skylike) > 0.8)


def fit_probe(tokens: np.ndarray, is_sky: np.ndarray) -> np.ndarray:
    """Logistic regression, with enough decay to shrug off the seeds that are wrong."""

    def loss(w: np.ndarray) -> tuple[float, np.ndarray]:
        logits = tokens @ np.float32(w)
        value = np.mean(np.logaddexp(0, logits) - is_sky * logits, dtype=float) + 0.01 * w @ w
        return value, np.float32(scipy.special.expit(logits) - is_sky) @ tokens / len(tokens) + 0.02 * w

    return scipy.optimize.minimize(loss, np.zeros(tokens.shape[1]), jac=True, method="L-BFGS-B").x


def cut(photo: Pixels, probability: np.ndarray) -> np.ndarray:
    probability = resize_prediction(probability.astype(np.float32), photo.shape[:2])
    if probability.max() < 0.6:
        return probability > 1
    kinds = np.array([cv2.GC_BGD, cv2.GC_PR_BGD, cv2.GC_PR_FGD, cv2.GC_FGD], np.uint8)
    guess, models = kinds[np.digitize(probability, [0.1, 0.5, 0.97])], (np.zeros((1, 65)), np.zeros((1, 65)))
    return cv2.grabCut(photo, guess, (0, 0, 0, 0), *models, 2, cv2.GC_INIT_WITH_MASK)[0] % 2 == 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="+", type=Path)
    parser.add_argument("--indoors", nargs="+", type=Path, required=True, help="some photos with no sky")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    weights = unflatten(read_pretrained("dinov2_small", find_pretrained("dinov2_small", "hub")))["params"]["encoder"]
    weights, apply = jax.device_put({"params": weights}), jax.jit(DINOv2(taps=(6, 12)).apply, static_argnames="train")

    def encode(photo: Pixels) -> np.ndarray:
        rows, columns = WIDE if photo.shape[1] > 2 * len(photo) else USUAL
        tokens = apply(weights, resize_photo(photo, (16 * rows, 16 * columns))[None] / np.float32(255), train=False)
        return np.pad(tokens[16][0, ..., :768], ((0, 0), (0, 0), (0, 1)), constant_values=10)

    photos = [read_photo(path).pixels for path in args.photos]
    tokens, rooms = [*map(encode, photos)], [encode(read_photo(path).pixels)[:8] for path in args.indoors]
    found = [seeds(photo, x.shape[:2]) for photo, x in zip(photos, tokens, strict=True)]
    sky, solid = (np.concatenate([x[masks[i]] for x, masks in zip(tokens, found, strict=True)]) for i in (0, 1))
    solid = np.concatenate([solid[::4], *(x.reshape(-1, x.shape[-1])[::3] for x in rooms)])
    probe = fit_probe(np.concatenate([sky, solid]), np.arange(len(sky) + len(solid)) < len(sky))
    args.out.mkdir(parents=True, exist_ok=True)
    for path, photo, x in zip(args.photos, photos, tokens, strict=True):
        Image.fromarray(cut(photo, scipy.special.expit(x @ probe))).save(args.out / f"{path.stem}.png")


if __name__ == "__main__":
    main()
