"""Puts local copies of the notebooks' data where they look before they download it.

    python .ci/colab/stand_ins.py FOLDER

Run the notebooks in FOLDER, with TFDS_DATA_DIR=FOLDER/tfds. The copies are made from Debian's
dataset-fashion-mnist and from JAXREJECT_TEST_DATA, in the formats of the published files.
"""

import os
import pathlib
import shutil
import struct
import sys

import numpy as np

FASHION_MNIST = pathlib.Path("/usr/share/datasets/fashion-mnist")


def fashion_mnist(*folders: pathlib.Path) -> None:
    """Debian strips the time and name from the gzip headers, and TFDS's checksums cover them."""
    for part, time in (("train", 1504176606), ("t10k", 1504176627)):
        for name in (f"{part}-images-idx3-ubyte", f"{part}-labels-idx1-ubyte"):
            content = (FASHION_MNIST / f"{name}.gz").read_bytes()
            header = b"\x1f\x8b\x08\x08" + struct.pack("<I", time) + content[8:10] + name.encode()
            for folder in folders:
                (folder / f"{name}.gz").write_bytes(header + b"\0" + content[10:])


def goemotions(public: pathlib.Path, downloads: pathlib.Path) -> None:
    for name in ("train.tsv", "dev.tsv", "test.tsv", "emotions.txt"):
        shutil.copyfile(public / "goemotions" / name, downloads / name)


def phoneme(public: pathlib.Path, downloads: pathlib.Path) -> None:
    _header, rows = (public / "tables/phoneme.csv").read_bytes().split(b"\n", 1)
    (downloads / "phoneme.csv").write_bytes(rows)


def cifar10h(public: pathlib.Path, downloads: pathlib.Path) -> None:
    labels = np.load(public / "cifar10h/labels.npy")
    votes = np.load(public / "cifar10h/counts.npz")["counts"]
    probabilities = np.load(public / "cifar10h/model_probabilities.npz")["resnet_110"]
    table = np.column_stack([labels, votes, probabilities])
    np.savetxt(downloads / "resnet-110.csv", table, delimiter=",")


def main(folder: pathlib.Path) -> None:
    if "JAXREJECT_TEST_DATA" not in os.environ:
        sys.exit("Set JAXREJECT_TEST_DATA, or the notebooks would download their data.")
    public = pathlib.Path(os.environ["JAXREJECT_TEST_DATA"])
    downloads, manual = folder / "downloads", folder / "tfds/downloads/manual"
    for made in (downloads, manual):
        made.mkdir(parents=True, exist_ok=True)
    fashion_mnist(downloads, manual)
    for write in (goemotions, phoneme, cifar10h):
        write(public, downloads)


if __name__ == "__main__":
    main(pathlib.Path(sys.argv[1]))
