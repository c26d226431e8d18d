"""Losses and sample weights. Each takes logits or probabilities with one sample to a row."""

import math

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity


def entropy(logits: Tensor) -> Tensor:
    return cross_entropy(logits, logits)


def cross_entropy(target_logits: Tensor, logits: Tensor) -> Tensor:
    return -(target_logits.softmax(1) * logits.log_softmax(1)).sum(1)


def symmetric_cross_entropy(first: Tensor, second: Tensor) -> Tensor:
    return (cross_entropy(first, second) + cross_entropy(second, first)) / 2


def soft_likelihood_ratio(logits: Tensor) -> Tensor:
    """Like entropy, but its gradient does not vanish for confident samples."""
    p = logits.softmax(1).clamp(max=0.99)
    return -(p * torch.log(p / (1 - p) + 1e-5)).sum(1)


def jensen_shannon(first: Tensor, second: Tensor) -> Tensor:
    mixture = torch.logaddexp(first.log_softmax(1), second.log_softmax(1))
    return entropy(mixture) - (entropy(first) + entropy(second)) / 2


def certainty(logits: Tensor) -> Tensor:
    """max(0, 1 - mean H / ln C). On the source's logits, this is the gate R."""
    return (1 - entropy(logits).mean() / math.log(logits.shape[1])).clamp(min=0)


def reliable_entropy(logits: Tensor) -> float:
    """E0, under which SAR and ETA trust a sample."""
    return 0.4 * math.log(logits.shape[1])


def roid_weights(logits: Tensor, mean_answer: Tensor) -> tuple[Tensor, Tensor]:
    """Weights that favour certain and unusual answers, and the mask of the samples kept."""
    diversity = _minmax(1 - cosine_similarity(logits.softmax(1), mean_answer[None]))
    kept = diversity >= diversity.mean()
    return torch.exp(3 * diversity * _minmax(-entropy(logits))) * kept, kept


def _minmax(values: Tensor) -> Tensor:
    return (values - values.min()) / (values.max() - values.min()).clamp(min=1e-12)
