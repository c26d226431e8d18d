"""A network and batches made from numpy's generator alone, so that numbers can be recorded."""

import numpy as np
import torch
from torch import nn

from edgetta_cloud.model.hardware import Hardware
from edgetta_cloud.model.layers import find_layers
from edgetta_cloud.model.network import Network
from edgetta_shared.frames.preprocessing import Preprocessing


def model():
    def block(inputs):
        return nn.Sequential(nn.Conv2d(inputs, 16, 3, 2), nn.BatchNorm2d(16), nn.Tanh())

    blocks = nn.Sequential(block(3), block(16))
    blocks.add_module("layer4", nn.Sequential(nn.BatchNorm2d(16), nn.BatchNorm2d(16)))
    blocks.add_module("head", nn.Sequential(nn.Flatten(), nn.Linear(144, 10)))
    rng = np.random.default_rng(0)
    for parameter in blocks.requires_grad_(False).parameters():
        centre = 1.0 if parameter.ndim == 1 else 0.0
        parameter.copy_(torch.tensor(rng.normal(centre, 0.25, parameter.shape)))
    return blocks.eval()


def network(hardware=None):
    module = model()
    layout = find_layers(module, lambda: module(torch.zeros(2, 3, 16, 16)))
    preprocessing = Preprocessing(16, 16, 1.0, "bilinear", (0.0,) * 3, (1.0,) * 3)
    return Network(module, preprocessing, layout, hardware or Hardware())


def batches(count):
    return torch.tensor(np.random.default_rng(1).integers(0, 256, (count, 64, 16, 16, 3), "u1"))
