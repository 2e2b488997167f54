"""Every setting, with its default: the Cocktail Glass paper's Proposed2 and its recipe on NYU Depth v2."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

NYU_BORDER = 0.018  # The share of each side of NYU's frames that is white.

# Sections that start empty and take any key: the arguments of a registered model, part or loss, and data sets.
OPTIONS = (
    *("model.options", "model.encoder_options", "model.decoder_options", "model.upsampler.options"),
    *("loss.options", "data.sets"),
)

# What each data.sets.NAME may hold. With any such set, a run trains on all of them at once.
SET = {
    "path": "",  # From data.path, if that is given. A folder of photos alone has no depth but a teacher's.
    "frames": "*",  # A pattern of the names to take.
    "weight": 1.0,  # Its share of the views, against the other sets' weights.
    "depth_scale": 0.0,  # Stored units per metre; 0 takes the data's own.
    "max_depth": 0.0,  # Metres, beyond which a reading is a hole; 0 takes the data's own.
    "hold_out": (),  # Patterns of the scenes to hold out, in place of the share data.validation.
    "terms": "",  # Those of its licence, for the model file.
}

DEFAULTS = {
    "seed": 0,
    "init": "",  # A model to start from: a shipped name, a work directory or a model file.
    "model": {
        "name": "cgn",  # Or "bgunet", "bgesunet", "guidenet" or a plugin's; "init" takes this section from `init`.
        "encoder": "mobilenet_v2",
        "pretrained": "hub",  # "hub", "none", or the path of the encoder's safetensors file.
        "adapter_rank": 0,  # Above 0, DINOv2 learns only through low-rank adapters.
        "drop_path": 0.0,  # DINOv2's stochastic depth.
        "decoder": "cocktail",  # Or "unet".
        "width": 96,  # Channels at stride 16.
        "upsampler": {"name": "csr", "hidden": 256, "features": 16, "stretch": "nearest", "branch": "separable"},
        "skips": (2, 4),  # The encoder's strides that the cocktail decoder joins.
        "unet_hidden": (0, 0, 0),  # The expansion in each U-Net stage; 0 is a separable convolution.
        "tail": {"features": 16, "hidden": 0, "size": 5},
        "head": "paper",  # Or "log".
        "maps": (),  # What the log head gives beside depth: "error" and "sky".
        "camera": False,  # Whether a transformer's tokens are told their rays.
        # The rest is for the bilateral-grid networks.
        "grid": {
            "widths": (8, 16, 32, 64),
            "spatial_step": 4,  # Pixels per cell.
            "range_step": 8,  # 8-bit levels per cell.
            "features": "mean",  # Or "homogeneous".
            "color": "rgb",  # Or "gray".
            "slice": "trilinear",  # Or "nearest".
        },
        "inputs": ("geometry", "segmentation", "edges"),  # Of the fusion network; "rgb" is the photo.
        "guides": {"source": "guidenet", "encoder": "mobilenet_v2", "size": (240, 320)},  # Or source "files".
        "max_depth": 10.0,  # Metres, where the sigmoid ends.
    },
    # The trained networks inside a bgesunet. Each is a model to take, or "" to train it first.
    "stages": {
        "guides": "guidenet",
        "guides_steps": 1600,
        "geometry": "",
        "geometry_steps": 0,  # 0 takes train.steps.
        "geometry_rate": 1e-3,
        "joint": False,  # Whether the geometry network goes on learning, with its own loss, beside the fusion network.
    },
    "data": {
        "path": "",
        "depth_scale": 0.0,  # Stored units per metre; 0 takes the data's own.
        "split_file": "",  # A list of the exact frames.
        "guides": "",  # A folder of labels/ and edges/, if they are not in `path`.
        "sky": "",  # A folder of NAME.png, white where a frame shows the sky. Only some frames need have one.
        "max_frames": 0,  # Above 0, trains on a seeded sample of this many.
        "size": (224, 224),  # The network's input: height, width. (0, 0) takes that of `init`.
        "view": (0.9125, 0.9125),  # The central share of the frame's height and width that fills the input.
        "aspects": (0,),  # Input shapes that take turns, each step 4/3 wider than `size`.
        "validation": 0.1,  # The share of training scenes held out.
    },
    "augment": {
        "mirror": 0.5,  # Probability.
        "rotation": 5.0,  # Degrees either way.
        "zoom": (1.0, 1.5),
        "zoom_peaked": False,  # Draws zooms near 1 most often, rather than uniformly.
        "fit": False,  # Whether a zoom of 1 fits the view inside the frame, rather than matching their areas.
        "shift": 0.0,  # How far off centre a view may be, where 1 reaches the frame's edge.
        "border": 0.0,  # The share of the frame at each edge that seven views in ten hide.
        # The share of views sampled with no smoothing, as nyu-fastdepth samples its input. A network that has
        # seen only smooth views takes the sharper texture for a scene about a tenth farther away.
        "aliasing": 0.5,
        "color": 0.4,  # Brightness, contrast and saturation vary by this share either way.
        "cast": 0.0,  # Each channel's gain varies by this share, and gamma by twice it.
        "noise": 0.0,  # The largest deviation of the noise added to half the images.
        "collage": 0.0,  # The probability of joining two frames along a cut.
        "blend": 0.0,  # The probability of blending two frames; needs a teacher.
        "occlusion": 0.0,  # The probability of putting another frame's nearer surfaces in front.
        "veil": 0.0,  # The probability of hiding a view, or part of it, behind a blank or noise.
    },
    "loss": {
        "name": "l1_ssim",  # Or "log_gradient", "mse" or a plugin's.
        "ssim_weight": 0.4,
        "gradient_weight": 0.5,
        "error_weight": 0.1,  # On each of model.maps.
        "sky_weight": 1.0,
    },
    "distill": {
        "teacher": "",  # A shipped name, a work directory or a model file.
        "weight": 0.5,  # The share of the loss taken against the teacher's depth rather than the truth.
        "hints": 0.0,  # The weight on predicting the features of the teacher's encoder too.
        "once": False,  # The teacher fills each frame's holes beforehand, rather than labelling every view.
    },
    "optimizer": {
        "name": "sgd",  # Or "adamw".
        "learning_rate": 0.1,
        "encoder_rate": 1.0,  # The encoder's rate as a multiple of that.
        "momentum": 0.9,
        "weight_decay": 1e-4,
        "clip_norm": 0.0,  # 0 does not clip.
        "schedule": "staircase",  # `stages` equal parts, each at a fifth of the last one's rate; or "cosine".
        "stages": 6,
        "warmup_steps": 0,  # Of the cosine schedule.
    },
    "train": {
        "steps": 11_130,  # 30 epochs of 47,584 frames.
        "batch_size": 128,  # Over all devices and accumulated parts.
        "accumulate": 1,
        "kernels": "auto",  # "plain" is the textbook form, and "fused" adds Triton kernels on NVIDIA GPUs.
        "freeze": (),  # Parts that do not learn, such as "encoder" or "decoder/tail".
        "freeze_statistics": 0.0,  # The last share of the steps, in which BatchNorm keeps to its running statistics.
        "cached_views": 0,  # Above 0, trains on this many fixed views of each frame, computed once.
        "log_every": 50,
        "validate_every": 1000,
        "checkpoint_every": 1000,
        "profile_steps": 0,  # Above 0, traces this many steps for TensorBoard's profiler.
    },
}

# AdamW, a log-depth head and a log loss: better than the paper's recipe on little data, and it does not collapse.
MODERN = {
    "model.head": "log",
    "loss.name": "log_gradient",
    "optimizer.name": "adamw",
    "optimizer.learning_rate": 2e-3,
    "optimizer.encoder_rate": 0.25,
    "optimizer.weight_decay": 0.05,
    "optimizer.schedule": "cosine",
    "optimizer.warmup_steps": 100,
    "augment.zoom": (0.9, 1.2),
    "augment.zoom_peaked": True,
    "augment.shift": 1.0,
}


class Options(ConfigDict):
    def lock(self) -> "Options":
        return self


def get_config(*changes: Mapping[str, Any]) -> ConfigDict:
    """The defaults with each set of dotted keys applied in turn, locked so that a mistyped key fails."""
    config = ConfigDict(DEFAULTS)
    for section, _, name in (key.rpartition(".") for key in OPTIONS):
        config[section][name] = Options()
    config.lock()
    for key, value in (item for change in changes for item in change.items()):
        section, _, name = key.rpartition(".")
        if section in OPTIONS:
            config[section][name] = value
        else:
            config.update_from_flattened_dict({key: value})
    return config
