"""The command line's grammar."""

import argparse
import math
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from depth_jax.camera.poses import AXES
from depth_jax.cli import commands
from depth_jax.errors import UserError

DEFAULT_MODEL = "general-base"
MODEL = "a shipped name such as general-tiny or indoor-base, a work directory, a model file or hf:OWNER/REPO"
CONFIG = "a file or a packaged name, with an optional variant: labeled:cgn, configs/demo.py"
DATA = "NYU, KITTI, a folder with rgb/ and depth/, or generated-rooms"
GUIDES = "labels/ and edges/, for a model that takes its guides from files"
FOCAL = "in pixels, or as a 35 mm equivalent such as 26mm"
PLUGIN = "Python that registers your own models, parts or losses"
OVERRIDE = "--config."


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")

    def add_argument(self, *names: Any, **options: Any) -> argparse.Action:
        if isinstance(options.get("default"), str) and options.get("action") != "help":
            options["help"] += " (default: %(default)s)"
        return super().add_argument(*names, **options)


class Once(argparse.Action):
    """For an option that someone might repeat in the hope of getting both."""

    def __call__(self, parser: Any, namespace: Any, value: Any, option: Any = None) -> None:
        if getattr(namespace, self.dest) is not self.default:
            parser.error(f"{option} was given twice; run the command once for each")
        setattr(namespace, self.dest, value)


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _parser()
    args, rest = parser.parse_known_args(argv)
    args.overrides, words = {}, iter(rest)
    for word in words:
        if not (word.startswith(OVERRIDE) and (getattr(args, "config", None) or "table" in args)):
            parser.error(f"Unrecognised argument {word}")
        key, equals, value = word.removeprefix(OVERRIDE).partition("=")
        args.overrides[key] = value if equals else next(words, "")
    return args


def _parser() -> Parser:
    parser = Parser(prog="depth-jax", description="Fast metric depth from one photo.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Callable[[argparse.Namespace], int | None]) -> argparse.ArgumentParser:
        subparser = subparsers.add_parser(name, help=run.__doc__, description=run.__doc__, allow_abbrev=False)
        subparser.set_defaults(run=run)
        subparser.add_argument("--plugin", action="append", default=[], metavar="FILE_OR_MODULE", help=PLUGIN)
        return subparser

    predict = command("predict", commands.predict)
    predict.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="photos, videos, or folders of them")
    predict.add_argument("--model", action=Once, default=DEFAULT_MODEL, help=MODEL)
    predict.add_argument("--out", type=Path, required=True, metavar="DIR")
    predict.add_argument("--save", default="color,npy", metavar="KINDS", help="of color, npy, png16, ply, mask, error")
    predict.add_argument("--known", action=Once, type=Path, metavar="FILE_OR_FOLDER", help="depths to correct it by")
    predict.add_argument("--rotate", type=turn, default=0, metavar="DEGREES", help="clockwise, to stand captures up")
    predict.add_argument("--refine", action="store_true", help="move depth edges onto the photo's")
    predict.add_argument("--smooth", action="store_true", help="steady a video's depth over time")
    predict.add_argument("--guides", type=Path, metavar="DIR", help=GUIDES)
    camera = predict.add_mutually_exclusive_group()
    camera.add_argument("--focal", metavar="LENGTH", help=f"{FOCAL} (default: EXIF's, or the training camera's view)")
    camera.add_argument("--intrinsics", type=intrinsics, metavar="FX,FY,CX,CY[,W,H]", help="before any --rotate")
    predict.add_argument("--depth-scale", type=positive, metavar="UNITS", help="per metre, in --known and png16")
    points = predict.add_argument_group("points")
    points.add_argument("--axes", choices=AXES, help="of a ply (default: viewer)")
    points.add_argument("--pose", type=pose, metavar="NUMBERS_OR_FILE", help="a 4x4 matrix, or X,Y,Z,QX,QY,QZ,QW")
    points.add_argument("--max-error", type=positive, metavar="ERROR", help="the most in a ply or a mask, such as 0.2")

    train = command("train", commands.train)
    train.epilog = "Change any setting with --config.KEY=VALUE, such as --config.train.steps=500."
    train.add_argument("--config", required=True, help=CONFIG)
    train.add_argument("--workdir", type=lambda text: text.rstrip("/") or text, required=True, metavar="DIR")
    train.add_argument("--init", action=Once, metavar="MODEL", help=f"start from {MODEL}")
    train.add_argument("--data", action=Once, metavar="PATH", help=DATA)
    _add_data_options(train)
    train.add_argument("--guides", metavar="DIR", help=GUIDES)
    hosts = train.add_argument_group("several hosts")
    hosts.add_argument("--distributed", action="store_true", help="detect them from Slurm or Cloud TPU")
    hosts.add_argument("--coordinator", metavar="HOST:PORT", help="or give process 0's address,")
    hosts.add_argument("--processes", type=int, metavar="N", help="their number,")
    hosts.add_argument("--process-id", type=int, metavar="I", help="and this one's index")

    evaluate = command("eval", commands.evaluate)
    several: Any = {"nargs": "+", "action": "extend", "default": []}
    evaluate.add_argument("--model", **several, help=f"{MODEL}; several are compared")
    evaluate.add_argument("--predictions", **several, type=Path, metavar="DIR", help="a folder of NAME.npy, in metres")
    evaluate.add_argument("--data", action=Once, required=True, metavar="PATH", help=DATA)
    _add_data_options(evaluate)
    evaluate.add_argument("--guides", metavar="DIR", help=GUIDES)
    evaluate.add_argument("--split", default="test", help="of the data")
    evaluate.add_argument("--protocol", default="whole-frame", help="such as nyu-eigen or kitti-eigen")
    evaluate.add_argument("--align", default="none", metavar="KIND", help="none, median, affine or affine-inverse")
    evaluate.add_argument("--flip", action="store_true", help="average with the prediction for the mirrored photo")
    evaluate.add_argument("--refine", action="store_true", help="as in predict")
    evaluate.add_argument("--known-points", type=int, default=0, metavar="N", help="of the truth, given to the model")
    evaluate.add_argument("--allow-subset", action="store_true", help="accept a frame count other than the protocol's")
    evaluate.add_argument("--allow-seen", action="store_true", help="accept frames that the model trained on")
    evaluate.add_argument("--json", type=Path, metavar="FILE", help="write the scores here, and each image's beside it")

    reproduce = command("reproduce", commands.reproduce)
    reproduce.epilog = "Change every row alike with --config.KEY=VALUE, such as --config.train.steps=500."
    reproduce.add_argument("table", metavar="TABLE", help="cgn2 to cgn5, the Cocktail Glass paper's; or bgrid")
    reproduce.add_argument("--data", action=Once, required=True, metavar="PATH", help=DATA)
    reproduce.add_argument("--workdir", required=True, metavar="DIR")
    reproduce.add_argument("--seeds", type=int, default=1, metavar="N", help="runs of each row (default: 1)")
    reproduce.add_argument("--rows", **several, metavar="ROW", help="only these, set against the first")
    reproduce.add_argument("--short", action="store_true", help="a recipe for little data, in place of the paper's")
    reproduce.add_argument("--protocol", help="as in eval (default: the paper's)")
    reproduce.add_argument("--allow-subset", action="store_true", help="as in eval")
    _add_data_options(reproduce, frames="test frames")

    prepare = command("prepare", commands.prepare)
    prepare.add_argument("data", metavar="PATH", help=DATA)
    _add_data_options(prepare)
    prepare.add_argument("--config", help="whose resolution the training records take (default: the paper's)")
    prepare.add_argument("--init", metavar="MODEL", help="as in train")
    prepare.add_argument("--picture", default="contact_sheet.png", metavar="FILE", help="a contact sheet")

    export = command("export", commands.export)
    export.add_argument("--model", action=Once, default=DEFAULT_MODEL, help=MODEL)
    export.add_argument("--format", required=True, choices=("safetensors", "onnx", "stablehlo", "torch"))
    export.add_argument("--out", type=Path, required=True, metavar="FILE")
    export.add_argument("--size", type=size, default="480x640", metavar="HxW", help="of the photos")
    export.add_argument("--focal", metavar="LENGTH", help=f"{FOCAL} (default: the training camera's view)")
    export.add_argument("--portable", action="store_true", help="the network alone, for phones and browsers")
    export.add_argument("--precision", default="float32", help="of --portable: float32, float16 or int8")
    export.add_argument("--photos", nargs="+", type=Path, default=(), metavar="PATH", help="to calibrate and check it")

    summary = command("summary", commands.summary)
    summary.add_argument("--config", help=CONFIG)
    summary.add_argument("--json", type=Path, metavar="FILE", help="also write the result here")

    parity = command("parity", commands.parity)
    subject = parity.add_mutually_exclusive_group(required=True)
    subject.add_argument("--all", action="store_true", help="every operator, loss, metric and network")
    subject.add_argument("--config", help=CONFIG)
    subject.add_argument("--model", action=Once, help=MODEL)
    parity.add_argument("--image", type=Path, help="the photo for --model (default: scikit-image's motorcycle)")
    parity.add_argument("--cases", default="*", metavar="PATTERN", help="only those that match, such as 'csr*'")

    for writer in (predict, evaluate, prepare, export, summary):
        writer.add_argument("--overwrite", action="store_true", help="replace files not written for this input")
    return parser


def _add_data_options(parser: argparse.ArgumentParser, frames: str = "frames") -> None:
    parser.add_argument("--split-file", metavar="FILE", help=f"the exact {frames}, as BTS or monodepth2 lists them")
    parser.add_argument("--data-dir", metavar="DIR", help="where records are kept (default: $TFDS_DATA_DIR)")
    parser.add_argument("--depth-scale", type=float, metavar="UNITS", help="per metre, such as 1000 for millimetres")


def size(text: str) -> tuple[int, int]:
    height, width = map(int, text.lower().split("x"))
    return height, width


def intrinsics(text: str) -> tuple[float, ...]:
    if len(numbers := _numbers(text)) not in (4, 6):
        raise ValueError
    return numbers


def pose(text: str) -> tuple[float, ...]:
    from depth_jax.io.tables import read_text

    return _numbers(read_text(Path(text)) if os.path.isfile(text) else text)  # noqa: PTH113  It allows a long text.


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"it is {text}; expected a number above 0")
    return float(text)


def turn(text: str) -> int:
    if int(text) % 90:
        raise argparse.ArgumentTypeError(f"it is {text}; expected a multiple of 90")
    return int(text)


def _numbers(text: str) -> tuple[float, ...]:
    return tuple(map(float, re.findall(r"[^][(),;x\s]+", text)))
