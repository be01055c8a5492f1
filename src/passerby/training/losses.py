"""Weighted binary cross-entropy over the known labels (UniPAR eq. 5, KGPAR eq. 11 to 13)."""

from collections.abc import Callable, Mapping
from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat
from torch import Tensor

from passerby.attributes import UNKNOWN
from passerby.nn.base import HeadOutput
from passerby.utils.config import StrictModel

Weighting = Literal["field", "unipar", "kgpar", "inverse-sqrt"]

WEIGHTINGS: dict[Weighting, Callable[[Tensor], tuple[Tensor, Tensor]]] = {
    "field": lambda rates_M: (torch.exp(1 - rates_M), torch.exp(rates_M)),
    "unipar": lambda rates_M: (torch.log(1 / rates_M + 1),) * 2,
    "kgpar": lambda rates_M: (torch.exp(-rates_M),) * 2,
    "inverse-sqrt": lambda rates_M: ((2 * rates_M).rsqrt(), (2 - 2 * rates_M).rsqrt()),
}
"""From the attributes' positive rates to the weights of a positive and of a negative label."""


def compute_logit_offsets(positive_rates_M: Tensor, weighting: Weighting) -> Tensor:
    """Return how far `weighting` moves the loss's minimum from the true log odds."""
    positive_weights_M, negative_weights_M = WEIGHTINGS[weighting](positive_rates_M)
    return (positive_weights_M / negative_weights_M).log()


class DistillationConfig(StrictModel):
    """The recipe's `teacher` table."""

    share: float = Field(default=0.7, gt=0, le=1)
    """The weight of the distillation loss. The label loss has the remainder."""
    temperature: PositiveFloat = 2
    scope: Literal["all", "unlabelled"] = "all"
    """The samples that the teacher predicts. With "unlabelled", the labels define the heads."""

    def mix_losses(
        self, label_loss: Tensor, logits_BM: Tensor, teacher_logits_BM: Tensor
    ) -> Tensor:
        """Interpolate between `label_loss` and the distillation loss, which ignores NaN logits."""
        targets_BM = (teacher_logits_BM.nan_to_num() / self.temperature).sigmoid()
        weights_BM = (~teacher_logits_BM.isnan()).to(logits_BM.dtype)
        total = self.temperature**2 * F.binary_cross_entropy_with_logits(
            logits_BM / self.temperature, targets_BM, weights_BM, reduction="sum"
        )
        return torch.lerp(label_loss, total / len(logits_BM), self.share)


def compute_weighted_bce(
    logits_BM: Tensor, labels_BM: Tensor, positive_rates_M: Tensor, weighting: Weighting | None
) -> Tensor:
    """Return the loss, summed over the known labels and divided by the batch size."""
    is_positive_BM = labels_BM == 1
    weights_BM = (labels_BM != UNKNOWN).float()
    if weighting is not None:
        positive_weights_M, negative_weights_M = WEIGHTINGS[weighting](positive_rates_M)
        weights_BM *= torch.where(is_positive_BM, positive_weights_M, negative_weights_M)
    total = F.binary_cross_entropy_with_logits(
        logits_BM, is_positive_BM.float(), weights_BM, reduction="sum"
    )
    return total / len(logits_BM)


def compute_head_loss(
    output: HeadOutput,
    labels_BM: Tensor,
    positive_rates_M: Tensor,
    weighting: Weighting,
    auxiliary_weights: Mapping[str, float],
) -> Tensor:
    """Return the classification loss plus each auxiliary loss times its `auxiliary_weights` entry.

    `weighting` applies to the classification loss only.
    """
    loss = compute_weighted_bce(output.logits_BM, labels_BM, positive_rates_M, weighting)
    for name, logits_BM in output.auxiliary_logits.items():
        auxiliary_loss = compute_weighted_bce(logits_BM, labels_BM, positive_rates_M, None)
        loss = loss + auxiliary_weights[name] * auxiliary_loss
    return loss
