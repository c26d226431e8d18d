"""Users' own models, for `prepare` to take as module:factory or to refuse."""

import os
from pathlib import Path

import safetensors.torch
import torch
from timm.layers import BatchNormAct2d, GroupNormAct, LayerNorm2d
from torch import nn
from torchvision.ops import FrozenBatchNorm2d

from edgetta_cloud.model.options import ModelOptions
from edgetta_sim import digits


def model_options(factory, folder, **options):
    torch.manual_seed(0)
    model = globals()[factory]()
    for name, tensor in model.state_dict().items():
        if tensor.ndim == 1:  # so that no layer is the identity
            tensor += torch.rand_like(tensor) * (0.5 if "var" in name else 0.2)
    safetensors.torch.save_model(model, str(folder / "weights.safetensors"))
    options = {"input_size": (32, 32), **options}
    return ModelOptions(
        model=f"support.zoo:{factory}", weights=folder / "weights.safetensors", **options
    )


def _around(*middle, classes=5):
    head = [nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(32, classes)]
    return nn.Sequential(nn.Conv2d(3, 8, 3, 2), *middle, *head)


def every_kind():
    return nn.Sequential(
        _around(
            BatchNormAct2d(8, act_layer=nn.Hardswish),
            nn.Conv2d(8, 8, 1),
            FrozenBatchNorm2d(8),
            nn.ReLU(),
            nn.BatchNorm2d(8, affine=False),
            GroupNormAct(8, 2),
            LayerNorm2d(8),
            classes=12,
        ),
        nn.BatchNorm1d(12),
        nn.LayerNorm(12, bias=False),
        nn.Linear(12, 5),
    )


def plain():
    return _around(nn.BatchNorm2d(8), nn.ReLU())


def group_norm():
    return _around(nn.GroupNorm(2, 8), nn.ReLU())


def no_norm():
    return _around(nn.ReLU())


def no_running_statistics():
    return _around(nn.BatchNorm2d(8, track_running_stats=False))


class Twice(nn.Sequential):
    def forward(self, x):
        return self[0](self[0](x).relu())


def shared_layer():
    return _around(Twice(nn.BatchNorm2d(8)))


def probabilities():
    return nn.Sequential(plain(), nn.Softmax(1))


def one_output():
    return _around(nn.BatchNorm2d(8), classes=1)


def segmenter():
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8))


class HomeMadeNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("running_mean", torch.zeros(8))

    def forward(self, x):
        return x - self.running_mean[:, None, None]


def home_made_norm():
    return _around(HomeMadeNorm(), nn.BatchNorm2d(8))


class MixesFrames(nn.Module):
    def forward(self, x):
        return x - x.mean(0, keepdim=True)


def mixes_frames():
    return _around(nn.BatchNorm2d(8), MixesFrames())


class Branches(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


def branches_on_data():
    return _around(nn.BatchNorm2d(8), Branches())


def sigmoid():
    return nn.Sequential(plain(), nn.Sigmoid())


class FlattensWithView(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 8, 5, 4), nn.BatchNorm2d(8), nn.ReLU())
        self.head = nn.Linear(8 * 7 * 7, 2)

    def forward(self, x):
        return self.head(self.body(x).view(-1, 8 * 7 * 7))


def digits_that_can_fail():
    def fail_on_request(*_):
        if (file := Path(os.environ["FAULT_FILE"])).exists():
            raise (torch.AcceleratorError if file.read_text() else RuntimeError)("a planted fault")

    model = digits.network()
    model.register_forward_pre_hook(fail_on_request)
    return model
