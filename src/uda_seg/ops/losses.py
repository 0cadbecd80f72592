"""Losses on logits (N, C, h, w).

All but Dice are a plain mean over all pixels of the batch, so the mean of equal parts of a batch (ranks, or
accumulated pieces) is the loss of the whole. A mean over some pixels only is expressed through `weights`.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from uda_seg import distributed

IGNORE = 255


def mean_over(counted: Tensor) -> Tensor:
    """Weights that turn the mean over all pixels into one over the `counted` pixels of all ranks."""
    return counted / distributed.mean(counted).clamp(min=1e-12)


def class_weights(labels: Tensor, power: float) -> Tensor:
    """Each label's (share of its class + 0.001)^−power, scaled to a mean of 1 over the pixels of all ranks."""
    pixels = labels.flatten().long()
    areas = torch.zeros(IGNORE + 1, device=labels.device).index_add_(0, pixels, (pixels != IGNORE).float())
    shares = F.normalize(distributed.all_reduce(areas), p=1, dim=0)
    return mean_over((shares + 1e-3).pow(-power)[labels.long()] * (labels != IGNORE))


def cross_entropy(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """The mean of −w·ln p_y, to which ignored pixels add 0."""
    return (F.cross_entropy(logits, labels.long(), ignore_index=IGNORE, reduction="none") * weights).mean()


def dice_loss(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """The mean, over the classes in the labels, of 1 − 2·Σ w·p·y / (Σ w·p + Σ w·y + 1), times the mean of w.

    It is no mean over pixels: its sums span all ranks, but only one accumulated piece.
    """
    weights = (weights * (labels != IGNORE)).flatten(1).to(logits.dtype)
    probabilities, indices = logits.softmax(1).flatten(2), labels.flatten(1).long().clamp(max=logits.shape[1] - 1)
    right, zeros = probabilities.gather(1, indices[:, None])[:, 0], logits.new_zeros(logits.shape[:2])
    per_image = (
        zeros.scatter_add(1, indices, weights * right),
        (probabilities * weights[:, None]).sum(2),
        zeros.scatter_add(1, indices, weights),
    )
    own = torch.stack(per_image).sum(1)
    # The value is that of all ranks; the gradient is this rank's part, scaled for the mean over ranks.
    overlap, predicted, labelled = distributed.all_reduce(own.detach().clone()) + distributed.world_size() * (
        own - own.detach()
    )
    present = labelled > 0
    mean = ((1 - 2 * overlap / (predicted + labelled + 1)) * present).sum() / present.sum().clamp(min=1)
    return mean * labelled.sum().detach() / (weights.numel() * distributed.world_size())


def reverse_cross_entropy(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """The mean of −w·Σ_k p_k·ln max(onehot_k, 1e-4), which is w·ln(1e4)·(1 − p_y)."""
    surprise = F.cross_entropy(logits, labels.long(), ignore_index=IGNORE, reduction="none")
    return math.log(1e4) * ((1 - (-surprise).exp()) * weights).mean()


def charbonnier_entropy(logits: Tensor, weights: Tensor, eta: float = 2.0, normalised: bool = True) -> Tensor:
    """The mean of w·(h² + ε)^η. FDA's code divides the entropy h by ln C and has ε = 1e-8; its paper has 1e-6."""
    log_p = logits.log_softmax(1)
    entropy = -(log_p.exp() * log_p).sum(1)
    squared = (entropy / math.log(logits.shape[1])) ** 2 + 1e-8 if normalised else entropy**2 + 1e-6
    return (squared**eta * weights).mean()


def divergence(logits: Tensor, teacher_logits: Tensor, weights: Tensor) -> Tensor:
    """The mean of w·KL(teacher ‖ student) / C: ProDA averages over classes too."""
    terms = F.kl_div(logits.log_softmax(1), teacher_logits.log_softmax(1), reduction="none", log_target=True)
    return (terms.mean(1) * weights).mean()


def uniformity(logits: Tensor, weights: Tensor) -> Tensor:
    """The mean of −w·ln p_k over pixels and classes, which is least where all classes are equally likely."""
    return -(logits.log_softmax(1).mean(1) * weights).mean()


def squared_distances(features: Tensor, prototypes: Tensor) -> Tensor:
    """(N, C, h, w): ‖f − η_k‖² from features (N, D, h, w) to prototypes (C, D)."""
    products = torch.einsum("ndhw,cd->nchw", features, prototypes)
    return features.square().sum(1, keepdim=True) - 2 * products + prototypes.square().sum(1)[:, None, None]
