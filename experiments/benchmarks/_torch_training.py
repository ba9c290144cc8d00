"""Our default networks, their losses and an epoch of training, in PyTorch."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from flax import nnx
from torch import nn
from torch.nn import functional

from jaxreject import models


class _Permute(nn.Module):
    """Moves the channels and copies nothing: the maps stay channels last, PyTorch's fast order."""

    def __init__(self, *axes: int) -> None:
        super().__init__()
        self.axes = axes

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.permute(self.axes)


def _parameter(array: Any) -> nn.Parameter:
    return nn.Parameter(torch.tensor(np.ascontiguousarray(array)))


def _layer(ours: Any) -> nn.Module:
    if isinstance(ours, nnx.Dropout):
        return nn.Dropout(ours.rate)
    if isinstance(ours, nnx.BatchNorm):
        return nn.BatchNorm1d(ours.num_features)
    if isinstance(ours, nnx.Conv):
        layer = nn.Conv2d(ours.in_features, ours.out_features, 3, padding=1, bias=False)
        layer.weight = _parameter(ours.kernel[...].transpose(3, 2, 0, 1))
        return layer
    if isinstance(ours, nnx.Linear):
        layer = nn.Linear(ours.in_features, ours.out_features, bias=ours.use_bias)
        layer.weight = _parameter(ours.kernel[...].T)
        if ours.use_bias:
            layer.bias = _parameter(ours.bias[...])
        return layer
    return {nnx.relu: nn.ReLU}[ours]()


def network(model: models.CNN | models.MLP) -> nn.Module:
    """An untrained `model`, with its weights."""
    if isinstance(model, models.MLP):
        return nn.Sequential(*map(_layer, [*model.hidden.layers, model.head]))
    layers: list[nn.Module] = [_Permute(0, 3, 1, 2)]
    for block in model.blocks:
        layers += [_layer(block.conv), nn.MaxPool2d(2) if block.pool else nn.Identity()]
        layers += [nn.BatchNorm2d(block.norm.num_features), nn.ReLU(inplace=True)]
    top = map(_layer, [model.dense, model.norm, nnx.relu, model.dropout, model.head])
    whole = nn.Sequential(*layers, _Permute(0, 2, 3, 1), nn.Flatten(), *top)
    return whole.to(memory_format=torch.channels_last)


def gce(logits: torch.Tensor, labels: torch.Tensor, cost: float) -> torch.Tensor:
    losses = -torch.expm1(0.7 * logits.log_softmax(-1)) / 0.7
    return (losses.gather(1, labels[:, None].long())[:, 0] + (1 - cost) * losses[:, -1]).mean()


def spa(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    negative = functional.softplus(3 * (logits - 1)) / 5
    return torch.where(labels, functional.softplus(-logits), negative).mean()


def loss_of(model: Any, loss: Callable[..., torch.Tensor], inputs: Any, labels: Any) -> float:
    """The first loss, without dropout, to show that both sides do the same work."""
    peer = network(model)
    for layer in peer:
        layer.train(not isinstance(layer, nn.Dropout))
    return loss(peer(torch.tensor(inputs)), torch.tensor(labels)).item()


def epoch(
    model: Any,
    loss: Callable[..., torch.Tensor],
    batches: Callable[[], Iterable[Any]],
    *,
    learning_rate: float,
    device: str,
) -> Callable[[], float]:
    """A call that trains on `batches()` with the fused AdamW, and waits for the end."""
    peer = network(model).to(device)
    optimizer = torch.optim.AdamW(peer.parameters(), learning_rate, weight_decay=1e-4, fused=True)

    def run() -> float:
        for batch in batches():
            inputs, labels = (torch.from_numpy(array).to(device) for array in batch[:2])
            optimizer.zero_grad()
            value = loss(peer(inputs), labels)
            value.backward()
            optimizer.step()
        return value.item()

    return run
