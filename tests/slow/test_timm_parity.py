"""Our ResNets' logits against timm's, on real photographs."""

import numpy as np
import pytest
from flax import nnx
from PIL import Image

from experiments.benchmarks import peers
from jaxreject import models

pytestmark = pytest.mark.slow


def photographs(public_data, size, count):
    paths = sorted((public_data / "voc100" / "JPEGImages").iterdir())[:count]
    return np.stack([Image.open(path).convert("RGB").resize(size) for path in paths])


def scaled_for(theirs, images):
    import torch

    config = theirs.pretrained_cfg
    scaled = (images / 255 - config["mean"]) / config["std"]
    return torch.tensor(scaled, dtype=torch.float32).permute(0, 3, 1, 2)


def assert_same_logits(ours, theirs, images):
    expected = theirs(scaled_for(theirs, images)).detach().numpy()
    logits = nnx.jit(models.ImageNetInputs.__call__)(models.ImageNetInputs(ours), images)
    print(f"largest difference {np.abs(logits - expected).max():.1e}")
    assert expected.std(0).mean() > 0.02, "The logits must depend on the photograph."
    np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", ["resnet18.a1_in1k", "resnet50.a1_in1k"])
def test_published_weights(name, public_data):
    theirs = peers.import_timm().create_model(name, pretrained=True).eval()
    images = photographs(public_data, (224, 224), 8)
    assert_same_logits(models.pretrained_resnet(f"timm/{name}"), theirs, images)


@pytest.mark.parametrize(
    ("name", "size"),
    [("ecaresnet50t", (224, 224)), ("ecaresnet50t", (99, 75)), ("resnet34", (99, 75))],
)
def test_random_weights(name, size, public_data, tmp_path):
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    theirs, images = peers.import_timm().create_model(name), photographs(public_data, size, 6)
    with torch.no_grad():
        for layer in theirs.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                # As built, each block's last scale is zero, which would hide the whole branch.
                layer.weight.uniform_(0.2, 0.8)
                layer.bias.normal_(0, 0.2)
                layer.momentum = 1.0
        theirs(scaled_for(theirs, images))  # The running statistics become this batch's.
    save_file(theirs.state_dict(), tmp_path / "model.safetensors")
    assert_same_logits(models.pretrained_resnet(tmp_path), theirs.eval(), images)
