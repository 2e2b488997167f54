"""A config's recipe with PyTorch's own optimisers."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from depth_jax.reference import losses


def fit(model: nn.Module, images: Tensor, depths: Tensor, config: Mapping[str, Any], steps: int) -> None:
    """Takes the first `steps` steps of the recipe on one batch of indoor frames."""
    options, loss, groups = config["optimizer"], config["loss"], []
    for name, weight in model.named_parameters():
        in_encoder = name.startswith("encoder.")
        is_stage = name.startswith(("geometry.", "guide_net."))
        if is_stage or (in_encoder and config["model"]["adapter_rank"] and "adapter" not in name):
            weight.requires_grad_(False)
            continue
        rate = options["learning_rate"] * (options["encoder_rate"] if in_encoder else 1)
        decay = options["weight_decay"] if options["name"] == "sgd" or weight.ndim > 1 else 0.0
        groups.append({"params": [weight], "lr": rate, "weight_decay": decay})
    momentum, is_sgd = options["momentum"], options["name"] == "sgd"
    optimizer = (
        torch.optim.SGD(groups, momentum=momentum) if is_sgd else torch.optim.AdamW(groups, betas=(momentum, 0.999))
    )
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: _rate(step, config["train"]["steps"], options))

    model.train()
    if geometry := getattr(model, "geometry", None):
        geometry.eval()
    for _ in range(steps):
        optimizer.zero_grad()
        prediction = model(images)
        if loss["name"] == "l1_ssim":
            losses.l1_ssim(prediction, depths, 10.0, loss["ssim_weight"]).backward()
        elif loss["name"] == "mse":
            losses.mse(prediction, depths, config["model"]["max_depth"]).backward()
        else:
            losses.log_gradient(prediction, depths, loss["gradient_weight"]).backward()
        if options["clip_norm"]:
            nn.utils.clip_grad_norm_(model.parameters(), options["clip_norm"])
        optimizer.step()
        schedule.step()


def _rate(step: int, total: int, options: Mapping[str, Any]) -> float:
    if options["schedule"] == "staircase":
        return 0.2 ** math.floor(options["stages"] * step / total)
    warmup = min(options["warmup_steps"], total // 2)
    return step / warmup if step < warmup else (1 + math.cos(math.pi * (step - warmup) / (total - warmup))) / 2
