"""Turns a finished run of labeled:guides into the GuideNet head that ships in the package.

Run: python scripts/ship_guides.py runs/guides --data NYU_LABELED
"""

import argparse
import dataclasses
import json
from pathlib import Path

from depth_jax.data import open_dataset
from depth_jax.model_file import TrainedModel
from depth_jax.training.guides import GuideValidation, read_targets
from depth_jax.training.starting import SHIPPED_GUIDES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--data", type=Path, required=True, help="NYU's labelled frames, with labels/")
    args = parser.parse_args()
    TrainedModel.load(args.model).save(SHIPPED_GUIDES, shipped=True)
    rounded, dataset = (
        TrainedModel.load(SHIPPED_GUIDES),
        open_dataset(args.data),
    )  # Scores are of the weights as they ship.
    scores = {}
    for name in ("train", "test"):
        frames = dataset.split(name)
        examples = [frame.with_maps(args.data, ("labels",), read_targets).decode() for frame in frames[::4]]
        scores[name], _ = GuideValidation(examples)(rounded)
    dataclasses.replace(rounded, about=rounded.about | {"scores": scores}).save(SHIPPED_GUIDES, shipped=True)
    print(json.dumps(scores, indent=2))


if __name__ == "__main__":
    main()
