"""Turns a finished run into a model that ships in the package.

Run: python scripts/ship.py runs/base depth_jax/shipped/indoor-base.safetensors --data NYU_LABELED
"""

import argparse
import dataclasses
import json
from pathlib import Path
from typing import Any

from depth_jax import Predictor, evaluate
from depth_jax.data import open_dataset
from depth_jax.models import TrainedModel, family_of

NYU_TERMS = "NYU Depth v2 (Silberman et al., 2012), published for research with no licence text"


def scores_of(trained: TrainedModel, data: Path) -> dict[str, Any]:
    if not (objective := family_of(trained.config).objective):
        return {
            name: evaluate(Predictor(trained), data, protocol=name) for name in ("nyu-eigen-filled", "nyu-fastdepth")
        }
    scores = {}
    for split in ("train", "test"):
        frames = [frame.with_maps(data, objective.maps, objective.read) for frame in open_dataset(data).split(split)]
        scores[split], _ = objective.score(trained, [frame.decode() for frame in frames[::4]])
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="its work directory")
    parser.add_argument("out", type=Path)
    parser.add_argument("--data", type=Path, help="NYU's labelled frames, to record its test scores on")
    args = parser.parse_args()
    trained = TrainedModel.load(args.run)
    needs, licences = trained.about.get("needs", {}), trained.about["licences"] | {"weights": "Apache-2.0"}
    is_frozen = "encoder" in json.loads((args.run / "config.json").read_text())["config"]["train"]["freeze"]
    if is_frozen:
        needs["train.freeze"] = ("encoder",)
    if isinstance(licences["data"], str):
        licences["data"] = NYU_TERMS
    has_own_backbone = not (trained.config.adapter_rank or is_frozen or family_of(trained.config).objective)
    trained = dataclasses.replace(trained, about=trained.about | {"licences": licences, "needs": needs})
    trained.save(args.out, half=True, backbone=has_own_backbone)
    if args.data:
        rounded = TrainedModel.load(args.out)  # Scores are of the weights as they ship.
        about = rounded.about | {"scores": rounded.about["scores"] | scores_of(rounded, args.data)}
        dataclasses.replace(rounded, about=about).save(args.out, half=True, backbone=has_own_backbone)
        print(json.dumps(about["scores"], indent=2))


if __name__ == "__main__":
    main()
