"""Runs on images: pretrained weights, a head alone, and augmentation."""

import dataclasses
import json

import jax
import numpy as np
import pytest
from flax import nnx
from PIL import Image

from jaxreject import data, methods, models, runs, workflows
from jaxreject._errors import InputError
from jaxreject.models import Weights
from jaxreject.workflows import _networks
from jaxreject.workflows._prepare import prepare
from tests.helpers import as_run, record_of, signal_at, write_csv
from tests.models import weights

pytestmark = pytest.mark.usefixtures("light_runs", "without_plots")

LABELS = np.arange(80) % 2
IMAGES = np.random.default_rng(0).integers(0, 100, (80, 8, 8, 1), np.uint8)
IMAGES[LABELS == 1] += 150


@pytest.fixture
def config(tmp_path):
    np.savez(tmp_path / "shades.npz", x=IMAGES, y=LABELS)
    return workflows.TrainConfig(
        tmp_path / "shades.npz",
        pretrained=weights.save(tmp_path / "weights.safetensors", weights.tensors()),
        model_options={"width": weights.WIDTH, "enlarge_to": 16},
    )


def test_a_head_only_run_resumes_on_its_features_and_stands_alone(config, tmp_path):
    normalised = {"method": "cs", "method_options": {"ce_share": 0}}
    config = dataclasses.replace(config, head_only=True, epochs=20, learning_rate=0.1, **normalised)
    out, messages = tmp_path / "run", []

    def stop(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        workflows.train(config, out, on_message=messages.append, on_progress=stop)
    assert sum("features of" in message for message in messages) == 3
    other = weights.save(tmp_path / "other.safetensors", weights.tensors(seed=1))
    with pytest.raises(InputError, match="pretrained_weights"):
        workflows.train(dataclasses.replace(config, pretrained=other), out)

    moved = config.pretrained.rename(tmp_path / "moved.safetensors")
    workflows.train(dataclasses.replace(config, pretrained=moved), out, on_message=messages.append)
    assert sum("features of" in message for message in messages) == 3
    assert not (out / "features").exists()

    moved.unlink()
    run = workflows.load(out)
    assert run.config.model == "resnet18"
    assert run.metrics["test"]["zero_one_c"] < 0.05
    # From images, the stored model gives the loss that its head had on features.
    held = data.split(data.load(config.data), validation_share=0.1, test_share=0.2).validation
    loss = methods.cs(cost=0.1).loss(run.logits(held), held.labels).mean()
    kept = run.metrics["history"][run.metrics["kept_epoch"] - 1]
    np.testing.assert_allclose(loss, kept["validation_loss"], 1e-4)


def test_a_run_goes_on_with_the_commit_that_it_began_with(config, tmp_path, monkeypatch):
    config = dataclasses.replace(config, pretrained="someone/weights")
    hub = weights.Hub(tmp_path / "snapshots", monkeypatch)
    hub.publish("first")
    earlier = record_of(prepare(config))
    assert earlier["config"]["pretrained"] == "someone/weights@first"
    hub.publish("second", seed=1)
    assert not runs.differences(earlier, prepare(config, earlier).identity)
    assert "pretrained_weights" in runs.differences(earlier, prepare(config).identity)


@pytest.fixture
def photos(config, tmp_path):
    """Wide pictures in a folder for each class, and tables of them with one label and several."""
    paths = [tmp_path / f"photos/{row % 2}/{row}.png" for row in range(20)]
    for path, noise in zip(paths, np.random.default_rng(0).random((20, 12, 30, 3)), strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((255 * noise).astype(np.uint8)).save(path)
    write_csv(tmp_path / "one.csv", {"path": paths, "label": [0, 1] * 10})
    write_csv(tmp_path / "several.csv", {"path": paths, "tags": ["a;b", "b;c", "a", "c"] * 5})
    read = data.ReadOptions(image_size=16)
    return dataclasses.replace(config, data=tmp_path / "photos", read=read, head_only=True)


@pytest.mark.parametrize(
    ("name", "stated", "expected"),
    [
        ("photos", {}, ("bicubic", 0.95)),
        ("photos", {"interpolation": None, "crop_pct": None}, ("bicubic", 0.95)),
        ("photos", {"crop_mode": "squash"}, ("bicubic", None)),
        ("one.csv", {"interpolation": "bilinear", "crop_pct": 0.875}, ("bilinear", 0.875)),
        ("several.csv", {"crop_pct": 0.875}, ("bicubic", None)),
        ("shades.npz", {}, ("bicubic", None)),
    ],
)
def test_only_picture_files_of_one_class_are_cropped(name, stated, expected, photos, tmp_path):
    folder = photos.pretrained.rename(tmp_path / "model.safetensors").parent
    described = {"architecture": "resnet18", "pretrained_cfg": stated}
    (folder / "config.json").write_text(json.dumps(described))
    read = data.ReadOptions() if name == "shades.npz" else photos.read
    config = dataclasses.replace(photos, data=tmp_path / name, pretrained=folder, read=read)
    setup = prepare(config)
    assert (setup.encoder.interpolation, setup.encoder.crop_pct) == expected
    options = setup.config.model_options
    assert (options["interpolation"], options["crop_pct"]) == expected


def test_a_run_sees_later_pictures_as_it_saw_its_own(photos, tmp_path):
    setup = prepare(photos)
    encoder = data.Encoder.from_json(json.loads(json.dumps(setup.encoder.to_json())))
    with Image.open(tmp_path / "photos/0/0.png") as first:
        expected = np.array(first.resize((40, 16), Image.Resampling.BICUBIC), int)[:, 12:28]
    every = np.concatenate([part.inputs.read() for part in setup.split.parts])
    assert np.abs(every - expected).max((1, 2, 3)).min() <= 1
    for source in (photos.data, tmp_path / "one.csv", setup.splitter.source.train):
        _, labelled = data.load_evaluation_set(
            source, encoder, "01", multilabel=False, options=photos.read
        )
        for inputs in (data.load_inputs(source, encoder).inputs, labelled.inputs):
            np.testing.assert_allclose(inputs.read([0])[0], expected, atol=1)


def test_a_run_from_before_the_crop_resumes_and_predicts_on_stretched_pictures(photos, tmp_path):
    def forget(path, *keys):
        part = record = json.loads(path.read_text())
        for key in keys:
            part = part[key]
        del part["interpolation"]
        part.pop("crop_pct", None)
        path.write_text(json.dumps(record))

    def stop(_):
        raise KeyboardInterrupt

    photos = dataclasses.replace(photos, epochs=2, model_options={"width": 4, "enlarge_to": 20})
    options = photos.model_options | {"interpolation": "bilinear", "crop_pct": None}
    stretched, out = dataclasses.replace(photos, model_options=options), tmp_path / "run"
    with pytest.raises(KeyboardInterrupt):
        workflows.train(stretched, out, on_progress=stop)
    for part in ("config", "request"):
        forget(out / "config.json", part, "model_options")
    record = json.loads((out / "config.json").read_text())
    (out / "config.json").write_text(json.dumps(record | {"version": 2}))
    workflows.train(photos, out)
    forget(out / "encoder.json")
    figures = json.loads((out / "metrics.json").read_text())
    (out / "metrics.json").write_text(json.dumps(figures | {"checksums": None}))
    run = workflows.load(out)
    assert run.model.interpolation == "bilinear"
    pixels = data.load(photos.data, options=photos.read).train.inputs.read()
    np.testing.assert_array_equal(data.load_inputs(photos.data, run.encoder).inputs.read(), pixels)
    # Format 1 stored no request, so its defaults are filled in anew.
    earlier = runs.RunFolder(out).read_config() | {"version": 1, "request": None}
    assert prepare(photos, earlier).config.model_options.items() >= options.items()


@pytest.mark.parametrize(("written", "first_computed"), [(0, 0), (3, 0), (7, 4), (8, 4), (9, 8)])
def test_features_go_on_from_the_last_whole_piece(written, first_computed, tmp_path, monkeypatch):
    monkeypatch.setattr(_networks, "_ROWS_AT_ONCE", 4)
    rows, starts = np.arange(20, dtype="<f4").reshape(10, 2), []
    torn = rows[:written].copy()
    torn[first_computed:] = -1
    (tmp_path / "train.partial").write_bytes(torn.tobytes())
    _networks._append_features(tmp_path / "train.float32", rows, 2, np.asarray, starts.append)
    assert starts[0] == first_computed
    assert (tmp_path / "train.float32").read_bytes() == rows.tobytes()


def test_fine_tuning_starts_from_the_weights_and_moves_them_slowly(config):
    setup = prepare(dataclasses.replace(config, augment=["flip"], weight_decay=0))
    model = _networks.build_network(
        setup.config, None, setup.encoder, 3, train_inputs=IMAGES / 255, weights=setup.weights
    )
    assert isinstance(model, models.Augmented)
    assert model.network.white[...] == 1
    norm = model.network.network.stem[0].norm
    np.testing.assert_array_equal(
        norm.var[...], Weights(config.pretrained).tensor("bn1.running_var")
    )

    params = nnx.state(model, nnx.All(nnx.Param, nnx.PathContains("bias")))
    optimizer, ones = (
        _networks.build_optimizer(setup.config, 100),
        jax.tree.map(np.ones_like, params),
    )
    steps = jax.jit(lambda: optimizer.update(ones, optimizer.init(params), params)[0])()
    sizes = {path: float(step[...][0]) for path, step in nnx.to_flat_state(steps)}
    head = sizes.pop(("network", "network", "head", "bias"))
    assert sizes.pop(("network", "network", "norm", "bias")) == head  # It is new too.
    np.testing.assert_allclose(list(sizes.values()), head / 10, 1e-5)


@pytest.mark.parametrize(
    ("side", "given", "model", "stem"),
    [
        (32, None, "cnn", None),
        (32, "resnet34", "resnet34", "small"),
        (96, None, "resnet18", "imagenet"),
    ],
)
def test_the_size_of_the_images_chooses_the_model_and_its_stem(side, given, model, stem):
    train = data.Dataset(np.zeros((2, side, side, 3), np.uint8), [0, 1])
    resolved = as_run(workflows.TrainConfig("x", model=given), train)
    assert (resolved.model, resolved.model_options.get("stem")) == (model, stem)


@pytest.mark.parametrize(
    ("changes", "inputs", "named"),
    [
        ({"pretrained": None, "head_only": True}, IMAGES, "`head_only`.*`pretrained"),
        ({"head_only": True, "augment": ["flip"]}, IMAGES, "`head_only`.*`augment`"),
        ({"model_options": {"crop_pct": 95}}, IMAGES, "`crop_pct`"),
        ({"model_options": {"interpolation": "cubic"}}, IMAGES, "'bicubic'"),
        ({"model": "cnn"}, IMAGES, "`pretrained`.*`model"),
        ({"model": "resnet34"}, IMAGES, "layer1.2.conv1.weight"),
        ({}, IMAGES.reshape(80, -1), r"`pretrained`.*\(64,\)"),
        ({}, IMAGES.repeat(2, -1), "RGB"),
        ({}, IMAGES - 99.0, "255"),
    ],
)
def test_what_cannot_work_is_refused_and_leaves_no_run(changes, inputs, named, config, tmp_path):
    np.savez(config.data, x=inputs, y=LABELS)
    with pytest.raises(InputError, match=named):
        workflows.train(dataclasses.replace(config, **changes), tmp_path / "run")
    assert not (tmp_path / "run" / "config.json").exists()


def test_head_only_is_refused_on_several_hosts(config, monkeypatch):
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    with pytest.raises(InputError, match=r"`head_only`.* host"):
        prepare(dataclasses.replace(config, head_only=True))


@pytest.mark.slow
def test_augmented_fine_tuning_resumes_exactly(config, tmp_path):
    names = ["resized_crop", "crop", "flip", "cutout"]
    config = dataclasses.replace(config, augment=names, epochs=3, batch_size=16, keep_epoch="last")
    messages = []

    with pytest.raises(KeyboardInterrupt):
        workflows.train(config, tmp_path / "cut", on_progress=signal_at(5))
    resumed = workflows.train(config, tmp_path / "cut", on_message=messages.append)
    assert "resumed from step 5" in messages
    whole = workflows.train(config, tmp_path / "whole")
    np.testing.assert_array_equal(resumed.logits(IMAGES), whole.logits(IMAGES))
    moved = whole.model.network.network.stem[0].norm.bias[...] - weights.tensors()["bn1.bias"]
    assert 0 < np.abs(moved).max() < 0.01
