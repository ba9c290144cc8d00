"""TFDS's own builders, which need TensorFlow, prepared with no network."""

import runpy

import numpy as np
import pytest
import scipy.io

from jaxreject import InputError, data, workflows
from tests.data import catalogue, pictures
from tests.documents import ROOT
from tests.helpers import FASHION_MNIST

pytestmark = pytest.mark.slow


def examples(part):
    return sorted(zip(map(bytes, part.inputs), part.labels.tolist(), strict=True))


def test_fashion_mnist_trains_through_tfds(offline_tfds, tmp_path):
    manual = tmp_path / "tfds/downloads/manual"
    manual.mkdir(parents=True)
    runpy.run_path(str(ROOT / ".ci/colab/stand_ins.py"))["fashion_mnist"](manual)

    source = data.load("fashion_mnist")
    for through_tfds, through_idx in zip(source, data.load(FASHION_MNIST), strict=True):
        assert examples(through_tfds) == examples(through_idx)
    run = workflows.train(workflows.TrainConfig("fashion_mnist", epochs=1), tmp_path / "run")
    assert run.class_names[0] == "T-shirt/top"
    assert run.metrics["test"]["zero_one_c"] < 0.055


@pytest.mark.parametrize("name", ["fashion_mnist", "cifar10", "svhn_cropped", "voc", "coco"])
def test_with_no_network_the_download_is_what_fails(offline_tfds, name):
    with pytest.raises(InputError, match="download failed"):
        data.load(name)


def write_downloads(name, folder):
    """What the set's archives unpack to, in their published formats."""
    greys = {split: np.array(values, np.uint8) for split, values in catalogue.DIGITS.items()}
    if name == "svhn_cropped":
        for split, values in greys.items():
            digits = np.where(values < 10, 10, values // 10)[:, None]
            scipy.io.savemat(folder / split, {"X": np.tile(values, (32, 32, 3, 1)), "y": digits})
    elif name == "cifar10":
        (batches := folder / "cifar-10-batches-bin").mkdir()
        (batches / "batches.meta.txt").write_text("\n".join(catalogue.CIFAR_NAMES) + "\n\n")
        parts = [*np.array_split(greys["train"], 5), greys["test"]]
        for stem, values in zip(
            [*(f"data_batch_{i}" for i in "12345"), "test_batch"], parts, strict=True
        ):
            records = (bytes([grey // 10] + [grey] * 3072) for grey in values)
            (batches / f"{stem}.bin").write_bytes(b"".join(records))
    elif name.startswith("voc"):
        pictures.write_voc(folder, int(name[-4:]))
    else:
        ids = {label: 2 * index + 1 for index, label in enumerate(catalogue.COCO_NAMES)}
        pictures.write_coco(folder, ("train", "val", "test"), ids)


def specification(builder):
    info = builder.info
    return info.full_name, info.features.to_proto(), info.supervised_keys, set(info.splits)


@pytest.mark.parametrize("name", catalogue.NAMES)
def test_a_real_builder_and_its_stand_in_agree(offline_tfds, monkeypatch, tmp_path, name):
    def unpacked(manager, urls):
        return dict.fromkeys(urls, tmp_path) if isinstance(urls, dict) else tmp_path

    def downloaded(manager, urls):
        return {key: tmp_path / key for key in urls}

    write_downloads(name, tmp_path)
    monkeypatch.setattr(offline_tfds.download.DownloadManager, "download_and_extract", unpacked)
    monkeypatch.setattr(offline_tfds.download.DownloadManager, "download", downloaded)
    catalogue.assert_loads_right(name)

    stand_in = catalogue.stand_in(name, data_dir=tmp_path / "stand-ins")
    stand_in.download_and_prepare()
    assert specification(stand_in) == specification(offline_tfds.builder(name))
