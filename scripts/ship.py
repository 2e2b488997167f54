"""Turns a finished run into a model that ships in the package.

Run: python scripts/ship.py runs/indoor-base depth_jax/shipped/indoor-base.safetensors
"""

import argparse
import dataclasses
import json
from pathlib import Path

from depth_jax import Predictor, evaluate
from depth_jax.model_file import TrainedModel

LICENCES = {
    "weights": "Apache-2.0",
    "data": "NYU Depth v2 (Silberman et al., 2012), published for research with no licence text",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("out", type=Path)
    parser.add_argument("--data", help="NYU's labelled frames; the test scores are recorded in the file")
    args = parser.parse_args()
    trained = TrainedModel.load(args.model)
    about = trained.about | {"licences": trained.about["licences"] | LICENCES}
    dataclasses.replace(trained, about=about).save(args.out, shipped=True)
    if args.data:
        rounded = TrainedModel.load(args.out)  # Scores are of the weights as they ship.
        about["scores"] = {
            protocol: evaluate(Predictor(rounded), args.data, protocol=protocol)
            for protocol in ("nyu-eigen-filled", "nyu-fastdepth")
        }
        dataclasses.replace(rounded, about=about).save(args.out, shipped=True)
        print(json.dumps(about, indent=2))


if __name__ == "__main__":
    main()
