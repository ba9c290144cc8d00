"""Supervised sets from TensorFlow Datasets, read through `tfds.data_source`.

Reading prepared data needs no TensorFlow. Preparing most of the catalogue's sets does.
"""

import contextlib
import importlib.util
import io
from collections.abc import Iterator
from typing import Any

import numpy as np
import requests
import tensorflow_datasets as tfds

from jaxreject._errors import InputError, suggestion
from jaxreject.data._dataset import Dataset, Source

_NEEDS_TENSORFLOW = (
    "TFDS needs TensorFlow to prepare {name!r}, once. In the project's folder run "
    "`pip install '.[tensorflow]'`, or set TFDS_DATA_DIR to a prepared copy."
)


@contextlib.contextmanager
def _explaining_failures(name: str) -> Iterator[None]:
    try:
        # TFDS prints its own advice on a failed import; ours replaces it.
        with contextlib.redirect_stdout(io.StringIO()):
            yield
    except ImportError as error:
        if importlib.util.find_spec("tensorflow") is None and "tensorflow" in str(error):
            raise InputError(_NEEDS_TENSORFLOW.format(name=name)) from None
        raise InputError(f"TFDS needs another package for {name!r}. Install it: {error}") from None
    except (requests.RequestException, tfds.download.DownloadError, ConnectionError) as error:
        raise InputError(
            f"{name!r} is not prepared yet, and its download failed ({type(error).__name__}). "
            "Connect to the network, or set TFDS_DATA_DIR to a prepared copy."
        ) from error
    except InputError:
        raise
    except (AssertionError, OSError, RuntimeError, TypeError, ValueError) as error:
        # TFDS has no error type of its own for a wrong config, version or manual download.
        raise InputError(f"TFDS cannot load {name!r}: {error!s:.600}") from error


def _builder(name: str) -> Any:
    try:
        return tfds.builder(name)
    except tfds.core.DatasetNotFoundError:
        known = ["digits", *tfds.list_builders(with_community_datasets=False)]
        raise InputError(
            f"Unknown data set {name!r}: it is no path, and TFDS has no such name."
            f"{suggestion(name, known)} Give a data file, `digits`, a TFDS name or an IDX folder."
        ) from None


def _supervised_keys(name: str, info: Any) -> tuple[str, str]:
    """The names of the input and the label, if they are of kinds that can be trained on."""
    keys = list(info.supervised_keys or ())
    if len(keys) == 2 and all(isinstance(key, str) for key in keys):
        inputs, label = (info.features[key] for key in keys)
        if (
            isinstance(label, tfds.features.ClassLabel)
            and isinstance(inputs, tfds.features.Tensor | tfds.features.Image)
            and np.dtype(inputs.np_dtype).kind in "biuf"
            and None not in inputs.shape
        ):
            return keys[0], keys[1]
    raise InputError(
        f"The TFDS set {name!r} does not pair one numeric array of fixed shape with one class "
        "label. Choose one that does, such as fashion_mnist, or build a `data.Dataset` in Python."
    )


def _prepare(name: str, builder: Any) -> None:
    # Fail before a long download, and not after it. A user's own builder may need no TensorFlow.
    in_catalogue = type(builder).__module__.startswith("tensorflow_datasets.")
    if in_catalogue and importlib.util.find_spec("tensorflow") is None:
        raise InputError(_NEEDS_TENSORFLOW.format(name=name))
    config = tfds.download.DownloadConfig(try_download_gcs=False)
    builder.download_and_prepare(download_config=config, file_format="array_record")


def _read_split(name: str, split: str, info: Any) -> Dataset | None:
    """The split's labelled examples. TFDS gives a withheld label as -1."""
    input_key, label_key = _supervised_keys(name, info)
    records = tfds.data_source(name, split=split, download=False)
    feature = info.features[input_key]
    inputs = np.empty((len(records), *feature.shape), feature.np_dtype)
    labels = np.empty(len(records), np.int32)
    for row, record in enumerate(records):
        inputs[row], labels[row] = record[input_key], record[label_key]
    known = labels >= 0
    if not known.any():
        return None
    return Dataset(inputs[known], labels[known], info.features[label_key].names)


def read(name: str) -> Source:
    """The `train` split, and `test` or else `validation` as the test data, if it has labels."""
    with _explaining_failures(name):
        builder = _builder(name)
        _supervised_keys(name, builder.info)
        if not builder.is_prepared():
            _prepare(name, builder)
        info = builder.info
        if not info.available_file_formats() & tfds.core.FileFormat.with_random_access():
            raise InputError(
                f"{builder.data_dir} holds TFRecord files, which only TensorFlow reads. Set "
                "TFDS_DATA_DIR to another folder, and the set is prepared there as ArrayRecord."
            )
        train = _read_split(name, "train", info) if "train" in info.splits else None
        if train is None:
            raise InputError(
                f"The TFDS set {name!r} has no labelled `train` split, only: "
                f"{', '.join(info.splits)}. Build a `data.Dataset` from one of those in Python."
            )
        tests = (_read_split(name, s, info) for s in ("test", "validation") if s in info.splits)
        return Source(train, next(filter(None, tests), None))
