"""Packs the code, the wheels that a bare JAX image lacks, and Fashion-MNIST.

python -m experiments.bundle.pack [--fashion-mnist FOLDER] [--out FILE]
"""

import argparse
import io
import pathlib
import re
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from collections.abc import Mapping

from experiments.bundle.stages import FASHION_MNIST, ROOT, WHEELS
from jaxreject import InputError, _storage

NAME, MAX_BYTES = "jaxreject-bundle", 60_000_000
_CODE = ("jaxreject", "experiments", "tests", "pyproject.toml", "LICENSE", "docs/install.md")
_IN_THE_IMAGE = {"chex", "click", "flax", "jax", "matplotlib", "numpy", "optax", "orbax-checkpoint"}
_IN_THE_IMAGE |= {"ml-dtypes", "pillow", "pyarrow", "rich", "scikit-learn", "scipy"}
# No stage streams its data or reads it through TFDS.
_UNUSED = {"grain", "importlib-resources", "tensorflow-datasets", "tensorflow-metadata"}
_FOR_THE_TESTS = ["execnet", "mpmath", "pytest-xdist"]


def requirements() -> list[str]:
    """What the stages need beyond the image."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    left_out = _IN_THE_IMAGE | _UNUSED
    needed = [r for r in project["dependencies"] if re.split(r"[^\w-]", r)[0] not in left_out]
    return needed + _FOR_THE_TESTS


def _output_of(*command: str | pathlib.Path) -> str:
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    if done.returncode:
        raise InputError(f"`{' '.join(map(str, command))}` failed:\n{done.stderr}")
    return done.stdout


def _code() -> dict[str, pathlib.Path]:
    listed = _output_of(
        "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", *_CODE
    )
    return {name: ROOT / name for name in listed.split("\0") if (ROOT / name).is_file()}


def _wheels(folder: pathlib.Path) -> dict[str, pathlib.Path]:
    """Pure Python, so that any Python imports them as they are, with no pip."""
    pure = ["--no-deps", "--only-binary=:all:", "--platform=any", "--python-version=3.11"]
    _output_of(sys.executable, "-m", "pip", "download", *pure, "--dest", folder, *requirements())
    return {f"{WHEELS}/{path.name}": path for path in folder.iterdir()}


def _data(folder: pathlib.Path) -> dict[str, pathlib.Path]:
    parts = ("images-idx3", "labels-idx1")
    names = [f"{split}-{part}-ubyte.gz" for split in ("train", "t10k") for part in parts]
    if missing := [name for name in names if not (folder / name).is_file()]:
        raise InputError(
            f"{folder} has no {missing[0]}. Install Debian's dataset-fashion-mnist, or give "
            "--fashion-mnist the folder of its four files."
        )
    return {f"{FASHION_MNIST}/{name}": folder / name for name in names}


def archive(files: Mapping[str, pathlib.Path]) -> bytes:
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz", dereference=True) as tar:
        for name in sorted(files):
            tar.add(files[name], f"{NAME}/{name}")
    if content.tell() >= MAX_BYTES:
        code = (name for name in files if not name.startswith(FASHION_MNIST))
        largest = max(code, key=lambda name: files[name].stat().st_size)
        raise InputError(
            f"The bundle would have {content.tell() / 1e6:.0f} MB, and must stay under "
            f"{MAX_BYTES / 1e6:.0f}. Beside the data, its largest file is {largest}."
        )
    return content.getvalue()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    debian = "/usr/share/datasets/fashion-mnist"
    parser.add_argument("--fashion-mnist", type=pathlib.Path, default=debian, metavar="FOLDER")
    parser.add_argument("--out", type=pathlib.Path, default=f"build/{NAME}.tar.gz", metavar="FILE")
    options = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            files = _data(options.fashion_mnist) | _code() | _wheels(pathlib.Path(scratch))
            content = archive(files)
        _storage.write_files({options.out: content})
    except InputError as error:
        sys.exit(str(error))
    print(f"Wrote {options.out}, {len(content) / 1e6:.1f} MB. On the other machine:")
    print(f"  tar xzf {options.out.name} && cd {NAME} && python3 -m experiments.bundle")


if __name__ == "__main__":
    main()
