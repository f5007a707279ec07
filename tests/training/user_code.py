"""What a researcher would bring: plain torch modules, a loss, a metric and an optimiser."""

import torch
from torch import nn


class Net(nn.Module):
    """With all that data parallelism finds hard: statistics of the batch, chance, tied weights."""

    def __init__(self, in_channels, out_channels, width: int = 8, activation=nn.Tanh):
        super().__init__()
        self.gain = nn.Parameter(torch.full((), 0.5))
        self.fixed = nn.Parameter(torch.rand(width, 1, 1), requires_grad=False)
        self.lift = nn.Conv2d(in_channels, width, 3, padding=1, bias=False)
        self.norm, self.activation = nn.BatchNorm2d(width), activation()
        self.drop = nn.Sequential(nn.Dropout(0.2), nn.Dropout2d(0.2))
        self.mix, self.again = nn.Conv2d(width, width, 1), nn.Conv2d(width, width, 1)
        self.again.weight = self.mix.weight
        self.out = nn.Conv2d(width, out_channels, 1)

    def forward(self, x):
        x = self.drop(self.activation(self.norm(self.lift(x)))) + self.fixed
        return self.gain * self.out(self.again(self.activation(self.mix(x))))


class Noisy(nn.Conv2d):
    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, out_channels, 3, padding=1)

    def forward(self, x):
        return super().forward(nn.functional.dropout(x, 0.3, self.training))


def mae(prediction, truth, context):
    return (prediction - truth).abs().mean()


def worst(prediction, truth, context):
    return (prediction - truth).abs().max().item()


def per_sample(prediction, truth, context):
    return (prediction - truth).abs().flatten(1).mean(1)


def broken(prediction, truth, context):
    return prediction.nothing


def no_context(prediction, truth):
    return (prediction - truth).abs().mean()
