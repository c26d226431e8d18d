"""Running a network with another rule in place of BatchNorm's."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

type Rule = Callable[[Tensor, Tensor, Tensor, float], tuple[Tensor, Tensor]]
"""From a layer's input, running mean, running variance and ε to the mean and variance to use.

The input is (frames, channels, positions), and the running moments are (channels, 1). What a
rule writes into those comes out as the network's `Output.moments`.
"""


class Normalising(TorchFunctionMode):
    """It replaces the function and not the layers, since those often carry an activation."""

    def __init__(self, rule: Rule) -> None:
        super().__init__()
        self._rule = rule

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        call = self._batch_norm if func is torch.nn.functional.batch_norm else func
        return call(*args, **kwargs or {})

    def _batch_norm(
        self,
        inputs: Tensor,
        mean: Tensor,
        variance: Tensor,
        *,
        weight: Tensor,
        bias: Tensor,
        eps: float,
        **_: object,
    ) -> Tensor:
        values = inputs.float().reshape(*inputs.shape[:2], -1)
        mean, variance = self._rule(values, mean[:, None], variance[:, None], eps)
        gain = weight[:, None] * torch.rsqrt(variance + eps)
        return ((values - mean) * gain + bias[:, None]).reshape_as(inputs).to(inputs.dtype)
