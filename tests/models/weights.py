"""A narrow ResNet-18 in timm's names and layout."""

import json

import numpy as np
from safetensors.numpy import save_file

WIDTH = 4


def tensors(seed=0):
    rng, found = np.random.default_rng(seed), {}

    def add(conv, norm, outputs, inputs, size):
        found[f"{conv}.weight"] = rng.normal(0, inputs**-0.5 / size, (outputs, inputs, size, size))
        for name in ("weight", "running_var"):
            found[f"{norm}.{name}"] = rng.uniform(0.5, 1.5, outputs)
        for name in ("bias", "running_mean"):
            found[f"{norm}.{name}"] = rng.normal(0, 0.1, outputs)

    add("conv1", "bn1", WIDTH, 3, 7)
    inputs = WIDTH
    for stage in range(4):
        for block in range(2):
            name, outputs = f"layer{stage + 1}.{block}", WIDTH * 2**stage
            add(f"{name}.conv1", f"{name}.bn1", outputs, inputs, 3)
            add(f"{name}.conv2", f"{name}.bn2", outputs, outputs, 3)
            if inputs != outputs:
                add(f"{name}.downsample.0", f"{name}.downsample.1", outputs, inputs, 1)
            inputs = outputs
    return {name: array.astype(np.float32) for name, array in found.items()}


def save(path, found):
    save_file(found, path)
    return path


class Hub:
    """Stands in for Hugging Face. `main` is the commit that was published last."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.asked = folder, []
        monkeypatch.setattr("huggingface_hub.hf_hub_download", self.download)

    def publish(self, commit, config=None, seed=0):
        self.main = self.folder / commit
        self.main.mkdir(parents=True)
        (self.main / "config.json").write_text(json.dumps(config or {"architecture": "resnet18"}))
        save(self.main / "model.safetensors", tensors(seed))
        return self.main

    def download(self, name, file, *, revision):
        self.asked.append((file, revision))
        commit = self.main if revision in (None, "main") else self.folder / revision
        return str((commit / file).resolve(strict=True))
