"""The ONNX operators that image classifiers use, in torch, so that gradients pass through them.

Each takes its inputs and then its attributes. The layers that hold weights are in `onnx_model`.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from edgetta_shared.errors import EdgettaError

PLAIN_INPUTS = frozenset(
    ("Reshape", "ReduceMean", "ReduceMax", "Squeeze", "Unsqueeze", "Slice", "Split", "Pad", "Clip")
)
"""After their first, these operators' inputs are constants, given as numbers and lists."""


def padding(
    size: Sequence[int], kernel: Sequence[int], attributes: dict[str, Any]
) -> tuple[int, int, int, int]:
    """Top, left, bottom and right."""
    mode = attributes.get("auto_pad", b"NOTSET")
    if not mode.startswith(b"SAME"):
        top, left, bottom, right = attributes.get("pads", (0, 0, 0, 0))
        return top, left, bottom, right
    steps = attributes.get("strides", (1, 1)), attributes.get("dilations", (1, 1))
    down, across = (
        max(0, (-(-side // stride) - 1) * stride + (taps - 1) * gap + 1 - side)
        for side, taps, stride, gap in zip(size, kernel, *steps, strict=True)
    )
    top, left = ((total + (mode == b"SAME_LOWER")) // 2 for total in (down, across))
    return top, left, down - top, across - left


def _pool(pool: Callable[..., Tensor], fill: float) -> Callable[..., Tensor]:
    def run(x: Tensor, **given: Any) -> Tensor:
        kernel, strides = given["kernel_shape"], given.get("strides", (1, 1))
        top, left, bottom, right = padding(x.shape[2:], kernel, given)
        options = {"ceil_mode": bool(given.get("ceil_mode"))}
        if pool is functional.avg_pool2d:
            options["count_include_pad"] = bool(given.get("count_include_pad"))
        if (top, left) == (bottom, right):
            return pool(x, kernel, strides, (top, left), **options)
        return pool(
            functional.pad(x, (left, right, top, bottom), value=fill), kernel, strides, **options
        )

    return run


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def run(x: Tensor, given: Any = None, axes: Any = None, keepdims: int = 1, **_: Any) -> Tensor:
        return function(x, given or axes, bool(keepdims))

    return run


def _reshape(x: Tensor, shape: list[int], **_: Any) -> Tensor:
    """The graph's shapes were worked out for one frame, so a leading 1 stands for the batch."""
    shape = [x.shape[axis] if size == 0 else size for axis, size in enumerate(shape)]
    if shape[0] != 1:
        return x.reshape(shape)
    return x.reshape(x.shape[0], *shape[1:]) if -1 in shape else x.reshape(-1, *shape[1:])


def _concat(*parts: Tensor, axis: int) -> Tensor:
    """A constant, such as a class token, is the same for each frame."""
    batch = next(
        (p.shape[0] for p in parts if not isinstance(p.shape[0], int) or p.shape[0] > 1), 1
    )
    return torch.cat(
        [part.expand(batch, *part.shape[1:]) if axis else part for part in parts], axis
    )


def _slice(x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    index = [slice(None)] * x.ndim
    for place, axis in enumerate(axes or range(len(starts))):
        index[axis] = slice(starts[place], ends[place], steps[place] if steps else None)
    return x[tuple(index)]


def _split(x: Tensor, sizes: Any = None, axis: int = 0, **given: Any) -> tuple[Tensor, ...]:
    sizes = sizes or given.get("split")
    return tuple(x.split(sizes, axis) if sizes else x.chunk(given["num_outputs"], axis))


def _gather(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    picked = x.index_select(axis, indices.flatten() % x.shape[axis])
    return picked.squeeze(axis) if indices.ndim == 0 else picked


def _clip(x: Tensor, low: Any = None, high: Any = None, **given: float) -> Tensor:
    low, high = given.get("min", low), given.get("max", high)
    return x.clamp(low, high)


def _pad(x: Tensor, sizes: Any = None, value: Any = 0.0, **given: Any) -> Tensor:
    sizes = given.get("pads", sizes)
    if given.get("mode", b"constant") != b"constant":
        raise EdgettaError("the graph pads by reflection or by its edge, which is not supported")
    pairs = [sizes[axis + side] for axis in reversed(range(x.ndim)) for side in (0, x.ndim)]
    return functional.pad(x, pairs, value=value or 0.0)


def _gemm(a: Tensor, b: Tensor, c: Tensor | None = None, **given: float) -> Tensor:
    product = (a.T if given.get("transA") else a) @ (b.T if given.get("transB") else b)
    product = product if given.get("alpha", 1) == 1 else given["alpha"] * product
    return product if c is None else product + given.get("beta", 1.0) * c


def _hard_sigmoid(x: Tensor, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return (alpha * x + beta).clamp(0, 1)


OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": torch.add,
    "Sub": torch.sub,
    "Mul": torch.mul,
    "Div": torch.div,
    "Pow": torch.pow,
    "Sqrt": torch.sqrt,
    "Erf": torch.erf,
    "Tanh": torch.tanh,
    "Sum": lambda *parts: reduce(torch.add, parts),
    "MatMul": torch.matmul,
    "Gemm": _gemm,
    "Relu": torch.relu,
    "LeakyRelu": lambda x, alpha=0.01: functional.leaky_relu(x, alpha),
    "Elu": lambda x, alpha=1.0: functional.elu(x, alpha),
    "Sigmoid": torch.sigmoid,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": functional.hardswish,
    "Gelu": lambda x, approximate=b"none": functional.gelu(x, approximate=approximate.decode()),
    "Clip": _clip,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "LogSoftmax": lambda x, axis=-1: x.log_softmax(axis),
    "MaxPool": _pool(functional.max_pool2d, -torch.inf),
    "AveragePool": _pool(functional.avg_pool2d, 0.0),
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
    "GlobalMaxPool": lambda x: x.amax((2, 3), keepdim=True),
    "ReduceMean": _reduction(torch.mean),
    "ReduceMax": _reduction(torch.amax),
    "Identity": lambda x: x,
    "Dropout": lambda x, *_, **__: x,
    "Flatten": lambda x, axis=1: x.flatten(axis).flatten(0, axis - 1),
    "Reshape": _reshape,
    "Transpose": lambda x, perm: x.permute(perm),
    "Squeeze": lambda x, given=None, axes=None: x.squeeze(given or axes or tuple(range(1, x.ndim))),
    "Unsqueeze": lambda x, given=None, axes=None: reduce(torch.unsqueeze, sorted(given or axes), x),
    "Concat": _concat,
    "Slice": _slice,
    "Split": _split,
    "Gather": _gather,
    "Pad": _pad,
}
