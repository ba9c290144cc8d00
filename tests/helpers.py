"""Data with known answers, and small tools that several test files share."""

import contextlib
import csv
import gzip
import json
import pathlib
import signal
import struct

import jax
import numpy as np
import pytest
from click.testing import CliRunner
from flax import linen, nnx
from scipy import special

from jaxreject import data, methods, models, posthoc, runs, training
from jaxreject.cli import main
from jaxreject.workflows import _defaults

FASHION_MNIST = pathlib.Path("/usr/share/datasets/fashion-mnist")


def slow(*cases):
    return [pytest.param(case, marks=pytest.mark.slow) for case in cases]


@contextlib.contextmanager
def float64():
    """A TPU has no true float64, so there this computes on the CPU."""
    home = jax if hasattr(jax, "enable_x64") else jax.experimental
    device = jax.devices("cpu")[0] if jax.default_backend() == "tpu" else None
    with home.enable_x64(True), jax.default_device(device):
        yield


def use_form(monkeypatch, module, form):
    """Makes `module` compute its `cpu` or its `default` form. What is jitted would remember it."""
    monkeypatch.setattr(module, "by_backend", lambda *operands, **forms: forms[form](*operands))


def four_devices():
    """Accelerators if there are enough, and else the simulated CPUs."""
    return jax.devices(None if jax.device_count() >= 4 else "cpu")[:4]


def gaussians(size, seed=0):
    """Three overlapping unit Gaussians in the plane, and each example's true posterior."""
    rng = np.random.default_rng(seed)
    angles = 2 * np.pi * np.arange(3) / 3
    centres = 1.6 * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    labels = rng.integers(3, size=size)
    inputs = centres[labels] + rng.normal(size=(size, 2))
    posterior = special.softmax(inputs @ centres.T, axis=1)
    return data.Dataset(inputs.astype(np.float32), labels, "abc"), posterior


ONE, FOUR = jax.local_devices()[:1], jax.local_devices()[:4]
GCE, POINTS = methods.gce(cost=0.2, gamma=0.7), gaussians(256)[0]


def fit(model, method=GCE, train=POINTS, validation=None, **options):
    options = {"epochs": 1, "batch_size": 64, "devices": ONE} | options
    return training.fit(model, method, train, validation, **options)


class LinenNet(linen.Module):
    outputs: int = 4
    dropout: float = 0.0

    @linen.compact
    def __call__(self, x, train=False):
        x = linen.BatchNorm(momentum=0.9)(linen.Dense(8)(x), use_running_average=not train)
        x = linen.Dropout(self.dropout, deterministic=not train)(linen.relu(x))
        return linen.Dense(self.outputs)(x)


def conditional_risk(decisions, posterior, cost):
    """The expected 0-1-c loss of each decision, free of the labels' noise."""
    return np.where(decisions < 0, cost, 1 - posterior[np.arange(len(posterior)), decisions])


def write_idx(path, array):
    code = {"u1": 0x08, "i1": 0x09, "i2": 0x0B, "i4": 0x0C, "f4": 0x0D, "f8": 0x0E}
    header = struct.pack(
        f">HBB{array.ndim}I", 0, code[array.dtype.str[1:]], array.ndim, *array.shape
    )
    content = header + array.astype(array.dtype.newbyteorder(">")).tobytes()
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)


def write_idx_pair(folder, stem, images, labels, suffix=""):
    write_idx(folder / f"{stem}-images-idx3-ubyte{suffix}", images)
    write_idx(folder / f"{stem}-labels-idx1-ubyte{suffix}", np.asarray(labels, np.uint8))
    return folder


def snapshot(folder):
    return {p: (p.read_bytes(), p.stat().st_mtime_ns) for p in folder.rglob("*") if p.is_file()}


def command(*arguments, status=0):
    """Runs `jaxreject` in this process, and gives what it printed."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def write_csv(path, columns):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return path


def read_csv(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        header, *rows = csv.reader(file)
    return dict(zip(header, map(list, zip(*rows, strict=True)), strict=True))


def write_points(folder, size=700, seed=0):
    points = gaussians(size, seed)[0]
    np.savez(folder / "points.npz", inputs=points.inputs, labels=points.labels)
    return folder / "points.npz"


def saved_steps(run):
    return sorted(int(p.name) for p in run.glob("checkpoints/*") if p.name.isdecimal())


def assert_same_run(first, second):
    """Bit for bit: the last state of training, the kept model, the rule and every figure."""

    def content(run):
        state = runs.read_arrays(run / f"checkpoints/{saved_steps(run)[-1]}") | {"seconds": 0}
        figures = json.loads((run / "metrics.json").read_text()) | {"training_seconds": 0}
        return state, runs.read_arrays(run / "model"), (run / "rule.json").read_text(), figures

    np.testing.assert_equal(content(first), content(second))


def small_trainer(optimizer, *, method=GCE, validation=None, devices=ONE, **keywords):
    """Two epochs of ten steps."""
    return training.Trainer(
        lambda _, seed: models.MLP(2, 4, widths=(4,), rngs=nnx.Rngs(seed)),
        [training.Trial(method)],
        [posthoc.Cost(0.2)],
        gaussians(160)[0],
        validation,
        optimizer=lambda: optimizer,
        devices=training.Devices(devices),
        **{"epochs": 2, "batch_size": 16} | keywords,
    )


def signal_at(step, number=signal.SIGINT):
    """An `on_progress` that sends this process a signal."""
    return lambda progress: progress.step == step and signal.raise_signal(number)


def as_run(config, train):
    """`config` as `workflows.train` would fill it in, if `train` were the encoded split."""
    config = _defaults.with_recipe(config, train)
    config, _, method = _defaults.before_splitting(config, data.Source(train))
    return _defaults.after_encoding(config, method, train)


def record_of(setup, version=runs.RunFolder.version):
    """The `config.json` of a prepared run."""
    header = {"format": "jaxreject-run", "version": version, "versions": {}}
    return json.loads(json.dumps(header | {"request": setup.request} | setup.identity))
