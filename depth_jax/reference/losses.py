"""The losses and metrics, by indexing the valid pixels where JAX masks them."""

import torch
from torch import Tensor
from torch.nn import functional as F


def l1_ssim(prediction: Tensor, target: Tensor, max_depth: float, ssim_weight: float = 0.4) -> Tensor:
    valid = target > 0
    gauss = torch.exp(-((torch.arange(11, dtype=target.dtype) - 5) ** 2) / (2 * 1.5**2))
    window, mask = (torch.outer(gauss, gauss) / gauss.sum() ** 2)[None, None], valid[:, None].to(target.dtype)

    def expect(x: Tensor) -> Tensor:
        blurred = F.conv2d(mask * x[:, None], window, padding=5) / F.conv2d(mask, window, padding=5).clamp(min=1e-8)
        return blurred[:, 0][valid]

    mp, mt = expect(prediction), expect(target)
    vp, vt, cov = expect(prediction**2) - mp**2, expect(target**2) - mt**2, expect(prediction * target) - mp * mt
    c1, c2 = (0.01 * max_depth) ** 2, (0.03 * max_depth) ** 2
    ssim = (2 * mp * mt + c1) * (2 * cov + c2) / ((mp**2 + mt**2 + c1) * (vp + vt + c2))
    return F.l1_loss(prediction[valid], target[valid]) + ssim_weight * (1 - ssim.mean())


def mse(prediction: Tensor, target: Tensor, max_depth: float) -> Tensor:
    return F.mse_loss(prediction[target > 0] / max_depth, target[target > 0] / max_depth)


def log_gradient(prediction: Tensor, target: Tensor, gradient_weight: float = 0.5) -> Tensor:
    valid = target > 0
    e = prediction.clamp(min=1e-3).log() - target.clamp(min=1e-9).log()
    errors = [image[mask] for image, mask in zip(e, valid, strict=True) if mask.any()]
    loss = torch.stack([((x**2).mean() - 0.5 * x.mean() ** 2).sqrt() for x in errors]).mean()
    for s in (1, 2, 4, 8):
        for x, mask in ((e[:, ::s, ::s], valid[:, ::s, ::s]), (e.mT[:, ::s, ::s], valid.mT[:, ::s, ::s])):
            loss = loss + gradient_weight * (x[:, 1:] - x[:, :-1])[mask[:, 1:] & mask[:, :-1]].abs().mean()
    return loss


def depth_metrics(prediction: Tensor, truth: Tensor) -> dict[str, Tensor]:
    """Of one image."""
    p, g = prediction[truth > 0], truth[truth > 0]
    e = p.log() - g.log()
    return {
        **{f"d{k}": (torch.maximum(p / g, g / p) < 1.25**k).to(p.dtype).mean() for k in (1, 2, 3)},
        "abs_rel": ((p - g).abs() / g).mean(),
        "sq_rel": ((p - g) ** 2 / g).mean(),
        "rmse": F.mse_loss(p, g).sqrt(),
        "rmse_log": (e**2).mean().sqrt(),
        "log10": F.l1_loss(p.log10(), g.log10()),
        "silog": 100 * e.std(correction=0),
        "mae": F.l1_loss(p, g),
        "bias": e.mean(),
        "imae": F.l1_loss(1000 / p, 1000 / g),
        "irmse": F.mse_loss(1000 / p, 1000 / g).sqrt(),
    }
