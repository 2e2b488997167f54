"""Trains 3DBGES-UNet, its three ablations and the plain-RGB control at one budget, and ranks them on the test frames.

Run: python scripts/compare_bgrid.py --data NYU_LABELED --workdir runs/compare
"""

import argparse
from pathlib import Path

from depth_jax import evaluate, load_config, train
from depth_jax.configs import bgrid_nyu

COLUMNS = ("rmse", "d1", "abs_rel", "mssim", "derm")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--config", default="labeled:bgrid", help="the recipe that all five share")
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="changes to it, such as train.steps=6000")
    args = parser.parse_args()
    shared, scores = {"data.path": args.data, **dict(setting.split("=", 1) for setting in args.settings)}, {}
    for name, changes in bgrid_nyu.VARIANTS.items():
        if name != "geometry":
            train(load_config(args.config, shared | changes), args.workdir / name)
            scores[name] = evaluate(args.workdir / name, args.data, protocol="bgrid")
    print(f"{'':12}", *(f"{column:>8}" for column in COLUMNS))
    for name in sorted(scores, key=lambda name: scores[name]["rmse"]):
        print(f"{name:12}", *(f"{scores[name][column] or 0:8.3f}" for column in COLUMNS))


if __name__ == "__main__":
    main()
