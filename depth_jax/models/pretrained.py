"""Public encoder weights: where they are, and how their names and layouts map to ours."""

import dataclasses
import hashlib
import re
from pathlib import Path
from unittest import mock

import numpy as np

from depth_jax.errors import UserError
from depth_jax.models.tensors import Tensors, nested, read_tensors

Rules = tuple[tuple[str, str], ...]  # A pattern for one of their layers, and our name for it. The first match wins.

_MOBILENET: Rules = (
    (r"conv_stem|bn1", "stem"),
    (r"conv_head|bn2", "top"),
)
_MOBILENET_V1: Rules = (
    *_MOBILENET,
    (r"blocks\.(\d)\.(\d)\.(?:conv_dw|bn1)", r"block\1_\2/depthwise"),
    (r"blocks\.(\d)\.(\d)\.(?:conv_pw|bn2)", r"block\1_\2/project"),
)
_MOBILENET_V2: Rules = (
    *_MOBILENET,
    (r"blocks\.0\.0\.(?:conv_dw|bn1)", "block0_0/depthwise"),
    (r"blocks\.0\.0\.(?:conv_pw|bn2)", "block0_0/project"),
    (r"blocks\.(\d)\.(\d)\.(?:conv_pw|bn1)", r"block\1_\2/expand"),
    (r"blocks\.(\d)\.(\d)\.(?:conv_dw|bn2)", r"block\1_\2/depthwise"),
    (r"blocks\.(\d)\.(\d)\.(?:conv_pwl|bn3)", r"block\1_\2/project"),
)
_RESNET: Rules = (
    (r"conv1|bn1", "stem"),
    (r"layer(\d)\.(\d+)\.(?:conv|bn)(\d)", r"block\1_\2/conv\3"),
    (r"layer(\d)\.(\d+)\.downsample\.[01]", r"block\1_\2/shortcut"),
)
_DENSENET: Rules = (
    (r"features\.(?:conv|norm)0", "stem"),
    (r"features\.norm5", "top"),
    (r"features\.denseblock(\d)\.denselayer(\d+)\.norm1", r"layer\1_\2/norm"),
    (r"features\.denseblock(\d)\.denselayer(\d+)\.(?:conv1|norm2)", r"layer\1_\2/narrow"),
    (r"features\.denseblock(\d)\.denselayer(\d+)\.conv2", r"layer\1_\2/grow"),
    (r"features\.(transition\d)\.norm", r"\1/norm"),
    (r"features\.(transition\d)\.conv", r"\1/narrow"),
)
_DINOV2: Rules = (
    (r"embeddings", ""),
    (r"embeddings\.patch_embeddings\.projection", "embed"),
    (r"encoder\.layer\.(\d+)\.attention\.attention\.([qkv])\w+", r"layer\1/\2"),
    (r"encoder\.layer\.(\d+)\.attention\.output\.dense", r"layer\1/out"),
    (r"encoder\.layer\.(\d+)\.(?:mlp\.)?(fc\d|norm\d)", r"layer\1/\2"),
    (r"encoder\.layer\.(\d+)\.layer_scale(\d)", r"layer\1/gain\2"),
    (r"layernorm", "norm"),
)
_UNUSED = re.compile(r"(classifier|fc)\..*|.*\.(num_batches_tracked|mask_token)")
_LEAVES = {
    "weight": "scale",
    "running_mean": "mean",
    "running_var": "var",
    "cls_token": "class_token",
    "position_embeddings": "positions",
    "lambda1": "",
}


@dataclasses.dataclass(frozen=True)
class Backbone:
    """A `model.safetensors` on the Hugging Face Hub."""

    repo: str
    revision: str | None = None
    sha256: str | None = None
    licence: str = "Apache-2.0"

    @mock.patch("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)  # It has no argument for this.
    def download(self, way_out: str) -> Path:
        """Fetches it once. With a revision, a cached copy is used without touching the network."""
        import huggingface_hub  # Only a download pays for this import.

        file = self.repo, "model.safetensors"
        try:
            if not isinstance(huggingface_hub.try_to_load_from_cache(*file, revision=self.revision), str):
                # One try, since the download would wait half a minute for a network that is not there.
                huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(*file, revision=self.revision))
            path = Path(huggingface_hub.hf_hub_download(*file, revision=self.revision))
        except Exception as error:  # Its errors have no common base, and depend on its HTTP library.
            raise UserError(
                f"Could not download {self.repo} from huggingface.co ({type(error).__name__}); "
                f"it needs the network once. {way_out}"
            ) from error
        if self.sha256 and hashlib.sha256(path.read_bytes()).hexdigest() != self.sha256:
            raise UserError(f"The copy of {self.repo} fails its checksum. Delete {path.resolve()} to fetch it again.")
        return path


PRETRAINED: dict[str, tuple[Backbone, Rules]] = {
    "mobilenet_v1": (Backbone("timm/mobilenetv1_100.ra4_e3600_r224_in1k"), _MOBILENET_V1),
    "mobilenet_v2": (
        Backbone("timm/mobilenetv2_100.ra_in1k", "5afa12513b048c79b9147a5d210e9bdc50035481",
                 "55ea4fb3a96010b933710ebf44fc965b070d5cd054d3f35e44f2d1320b4a714e"), _MOBILENET_V2),
    "resnet18": (
        Backbone("timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf",
                 "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612"), _RESNET),
    "resnet50": (
        Backbone("timm/resnet50.a1_in1k", "767268603ca0cb0bfe326fa87277f19c419566ef",
                 "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb"), _RESNET),
    "resnet152": (Backbone("timm/resnet152.a1_in1k"), _RESNET),
    "densenet161": (Backbone("timm/densenet161.tv_in1k"), _DENSENET),
    "dinov2_small": (
        Backbone("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056",
                 "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"), _DINOV2),
    "dinov2_large": (
        Backbone("facebook/dinov2-large", "47b73eefe95e8d44ec3623f8890bd894b6ea2d6c",
                 "399fba97a95f22c36834418bc69373364a99af3a1153da1c0fb31db567c92e23"), _DINOV2),
}  # fmt: skip


def fit_pretrained(tensors: Tensors, expected: Tensors) -> Tensors:
    """For an encoder that has no top layer, or whose stem reads other maps than RGB."""
    if not any("/encoder/top/" in name for name in expected):
        tensors = {name: x for name, x in tensors.items() if "/encoder/top/" not in name}
    stem = "params/encoder/stem/kernel"
    if stem in tensors and stem in expected:
        channels = expected[stem].shape[2]
        tensors[stem] = tensors[stem].take(range(channels), axis=2, mode="wrap") * np.float32(3 / channels)
    return tensors


def find_pretrained(encoder: str, pretrained: str) -> Path:
    """The file that a config's `model.pretrained` names: "hub", or a path."""
    if pretrained != "hub":
        return Path(pretrained).expanduser()
    if encoder not in PRETRAINED:
        raise UserError(f"{encoder} has no pretrained weights. Pass --config.model.pretrained=none, or =FILE.")
    return PRETRAINED[encoder][0].download(
        "Give its model.safetensors with --config.model.pretrained=FILE, "
        "or train from scratch with --config.model.pretrained=none."
    )


def read_pretrained(encoder: str, path: Path) -> Tensors:
    """A timm or transformers file under our names. A name that no rule knows is kept, to be reported as extra."""
    tensors, _ = read_tensors(path)
    if encoder not in PRETRAINED:  # Its file then holds its own variables.
        return nested(tensors, "encoder")
    return dict(_convert(*item, PRETRAINED[encoder][1]) for item in tensors.items() if not _UNUSED.fullmatch(item[0]))


def _convert(name: str, tensor: np.ndarray, rules: Rules) -> tuple[str, np.ndarray]:
    theirs, _, leaf = name.rpartition(".")
    layer = next((match.expand(ours) for pattern, ours in rules if (match := re.fullmatch(pattern, theirs))), None)
    if layer is None:
        return name, tensor
    if leaf == "weight" and tensor.ndim > 1:
        leaf, tensor = "kernel", tensor.transpose(*range(2, tensor.ndim), 1, 0)
        if layer == "embed":  # Patches go through a matrix product.
            tensor = tensor.reshape(-1, tensor.shape[-1])
    collection = "batch_stats" if leaf.startswith("running_") else "params"
    return "/".join(filter(None, (collection, "encoder", layer, _LEAVES.get(leaf, leaf)))), tensor
