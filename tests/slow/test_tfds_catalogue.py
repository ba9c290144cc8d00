"""TFDS's own builders, which need TensorFlow, prepared with no network."""

import struct

import pytest

from jaxreject import InputError, data, workflows
from tests.helpers import FASHION_MNIST

pytestmark = pytest.mark.slow


def restore_gzip_header(path):
    """Debian strips the time and name from the header, and TFDS's checksums cover them."""
    content, time = path.read_bytes(), 1504176606 if "train" in path.name else 1504176627
    header = b"\x1f\x8b\x08\x08" + struct.pack("<I", time) + content[8:10]
    return header + path.stem.encode() + b"\0" + content[10:]


def examples(part):
    return sorted(zip(map(bytes, part.inputs), part.labels.tolist(), strict=True))


def test_fashion_mnist_trains_through_tfds(offline_tfds, tmp_path):
    manual = tmp_path / "tfds/downloads/manual"
    manual.mkdir(parents=True)
    for path in FASHION_MNIST.glob("*.gz"):
        (manual / path.name).write_bytes(restore_gzip_header(path))

    source = data.load("fashion_mnist")
    for through_tfds, through_idx in zip(source, data.load(FASHION_MNIST), strict=True):
        assert examples(through_tfds) == examples(through_idx)
    run = workflows.train(workflows.TrainConfig("fashion_mnist", epochs=1), tmp_path / "run")
    assert run.class_names[0] == "T-shirt/top"
    assert run.metrics["test"]["zero_one_c"] < 0.055


@pytest.mark.parametrize("name", ["fashion_mnist", "cifar10", "svhn_cropped"])
def test_with_no_network_the_download_is_what_fails(offline_tfds, name):
    with pytest.raises(InputError, match="download failed"):
        data.load(name)
