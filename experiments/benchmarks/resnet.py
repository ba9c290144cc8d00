"""ResNet-18's inference beside timm's, in float32 at 224 pixels.

python -m experiments.benchmarks.resnet [WEIGHTS]
"""

import copy
import sys

import jax
import numpy as np
from flax import nnx

from experiments.benchmarks import _timing, peers
from jaxreject import models
from jaxreject.models import Weights

BATCH_SIZES = (1, 16, 128)


def main(weights: str = "timm/resnet18.a1_in1k", rounds: int = 3) -> None:
    import torch

    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    tensors = Weights(weights)
    default = peers.import_timm().create_model(tensors.architecture()).eval()
    default.load_state_dict({name: torch.tensor(x) for name, x in tensors.tensors.items()})
    default.to(device)
    channels_last = copy.deepcopy(default).to(memory_format=torch.channels_last)
    graph, state = nnx.split(models.pretrained_resnet(weights))
    ours = jax.jit(lambda state, images: nnx.merge(graph, state)(images))

    def compare(batch_size: int) -> list[str]:
        images = np.random.default_rng(0).standard_normal((batch_size, 224, 224, 3), np.float32)
        placed = jax.device_put(images)
        interleaved = torch.tensor(images, device=device).permute(0, 3, 1, 2)
        planar = interleaved.contiguous()
        contenders = {
            "ours": lambda: np.asarray(ours(state, placed)),
            "timm": lambda: default(planar).cpu(),
            "channels last": lambda: channels_last(interleaved).cpu(),
        }
        with torch.inference_mode():
            turns = max(rounds * 16 // max(batch_size, 4), 1)
            seconds = list(_timing.median_seconds(contenders, turns).values())
        rates = [f"{batch_size / value:.0f}" for value in seconds]
        return [str(batch_size), *rates, *(f"{value / seconds[0]:.2f}x" for value in seconds[1:])]

    print(_timing.describe_machine(["jax", "torch", "timm"]))
    _timing.print_table(
        [
            "batch",
            "images a second",
            "timm's",
            "timm's, channels last",
            "speed against timm",
            "against channels last",
        ],
        [compare(size) for size in BATCH_SIZES],
    )


if __name__ == "__main__":
    main(*sys.argv[1:2])
