"""Supervised sets from TensorFlow Datasets, read through its data sources.

Reading prepared data needs no TensorFlow. Preparing most of the catalogue's sets does.
"""

import contextlib
import dataclasses
import hashlib
import importlib
import importlib.util
import io
import math
import pathlib
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import requests
import tensorflow_datasets as tfds
from numpy.typing import NDArray
from tensorflow_datasets.core.utils import gcs_utils
from tensorflow_datasets.proto import tf_example_pb2

from jaxreject import _dataset
from jaxreject._dataset import Dataset, Source, Stream
from jaxreject._errors import InputError, suggestion
from jaxreject.data import _files, _images
from jaxreject.data._options import FOR_IMAGES, ReadOptions, refuse_options

_OBJECT_LABELS, _DIFFICULT = "objects/label", "objects/is_difficult"
_NEEDS_TENSORFLOW = (
    "TFDS needs TensorFlow to prepare {name!r}, once. In the project's folder run "
    "`pip install '.[tensorflow]'`, or set TFDS_DATA_DIR to a prepared copy."
)


def _is_picture(feature: Any) -> bool:
    return isinstance(feature, tfds.features.Image) and np.dtype(feature.np_dtype).kind == "u"


def _feature(info: Any, key: str) -> Any:
    feature = info.features
    for part in key.split("/") if key == _OBJECT_LABELS else [key]:
        feature = feature[part] if part in getattr(feature, "keys", tuple)() else None
    return feature


def _keys_of(name: str, info: Any) -> tuple[str, str]:
    """The names of the input and the label, if they are of kinds that can be trained on."""
    keys = list(info.supervised_keys or ())
    if len(keys) == 2 and all(isinstance(key, str) for key in keys):
        inputs, label = (_feature(info, key) for key in keys)
        is_array = (
            isinstance(inputs, tfds.features.Tensor | tfds.features.Image)
            and np.dtype(inputs.np_dtype).kind in "biuf"
            and None not in inputs.shape
        )
        if isinstance(label, tfds.features.ClassLabel) and (is_array or _is_picture(inputs)):
            return keys[0], keys[1]
    if _is_picture(_feature(info, "image")) and hasattr(_feature(info, _OBJECT_LABELS), "names"):
        return "image", _OBJECT_LABELS
    raise InputError(
        f"The TFDS set {name!r} does not pair an image or a numeric array of fixed shape with one "
        "class label, nor an image with its objects. Choose one that does, such as cifar10 or voc, "
        "or build a `data.Dataset` in Python."
    )


class _Split:
    """A split's encoded images, and a `Stream`'s source of its inputs as they are stored.

    Its labels are read without decoding any input. It is false if no example has one.
    """

    def __init__(self, name: str, builder: Any, split: str) -> None:
        self.split, self._name, self._info = split, name, builder.info
        self._input_key, self._label_key = _keys_of(name, builder.info)
        undecoded = tfds.decode.DeserializeMethod.RAW_BYTES
        self._raw = builder.as_data_source(split, deserialize_method=undecoded)
        self._decoded = builder.as_data_source(split)
        self._names = list(_feature(self._info, self._label_key).names)
        self._fingerprint, self._labels, self._known = self._scan()

    def _fields(self, index: int) -> Any:
        # TFDS's own way to parse without decoding needs TensorFlow.
        return tf_example_pb2.Example.FromString(self._raw[index]).features.feature

    def _scan(self) -> tuple[str, NDArray[Any], NDArray[Any] | None]:
        digest, size, of_objects = hashlib.sha256(), len(self), self._label_key == _OBJECT_LABELS
        shape = (size, len(self._names)) if of_objects else (size,)
        _files.MAX_LABEL_CELLS.check(self._name, math.prod(shape))
        labels, known = np.zeros(shape, bool if of_objects else np.int32), np.ones(shape, bool)
        for row in range(size):
            fields = self._fields(row)
            digest.update(fields[self._input_key].SerializeToString())
            classes = np.array(fields[self._label_key].int64_list.value, int)
            if of_objects:
                difficult = fields[_DIFFICULT].int64_list.value or [0] * len(classes)
                clear = classes[~np.array(difficult, bool)]
                known[row, classes] = False
                labels[row, clear] = known[row, clear] = True
            else:
                labels[row] = classes[0]
        return digest.hexdigest(), labels, None if known.all() else known

    def __len__(self) -> int:
        return len(self._raw)

    def __bool__(self) -> bool:
        # TFDS gives a withheld class as -1, and withheld objects as none.
        return bool((self._labels if self._labels.ndim == 2 else self._labels >= 0).any())

    def __getitem__(self, index: int) -> NDArray[Any]:
        feature = self._info.features[self._input_key]
        return np.asarray(self._decoded[index][self._input_key], feature.np_dtype)

    def content(self, index: int) -> bytes:
        return self._fields(index)[self._input_key].bytes_list.value[0]

    def name(self, index: int) -> str:
        return f"Example {index} of {self._name}'s {self.split} split"

    def labels(self) -> Dataset:
        """The labelled examples, with their numbers as inputs."""
        rows = np.arange(len(self))
        if self._labels.ndim == 2:
            return Dataset(rows, self._labels, self._names, known=self._known)
        return Dataset(rows[self._labels >= 0], self._labels[self._labels >= 0], self._names)

    def as_stored(self) -> Dataset:
        """The labelled examples, in memory unless they are large."""
        data = self.labels()
        stream = Stream(self, fingerprint=self._fingerprint)[data.inputs]
        if math.prod(stream.shape) * stream.dtype.itemsize > _dataset.LARGE_BYTES:
            return dataclasses.replace(data, inputs=stream)
        inputs = np.empty(stream.shape, stream.dtype)
        for row, index in enumerate(np.asarray(data.inputs).tolist()):
            inputs[row] = self[index]
        return dataclasses.replace(data, inputs=inputs)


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


@contextlib.contextmanager
def _without_bucket() -> Iterator[None]:
    """A new builder looks itself up in Google's bucket, whatever `try_download_gcs` says.

    Only this private switch prevents that, and its default differs between releases.
    """
    before = getattr(gcs_utils, "_is_gcs_disabled", True)
    gcs_utils._is_gcs_disabled = True
    try:
        yield
    finally:
        gcs_utils._is_gcs_disabled = before


def _keep_tensorflow_off_gpus() -> None:
    """Its first operation would reserve their memory. CUDA_VISIBLE_DEVICES would blind JAX too."""
    if tensorflow := sys.modules.get("tensorflow"):
        with contextlib.suppress(RuntimeError):  # The user has started it, with their own devices.
            tensorflow.config.set_visible_devices([], "GPU")


def _builder(name: str) -> Any:
    try:
        return tfds.builder(name)
    except tfds.core.DatasetNotFoundError:
        known = ["digits", *tfds.list_builders(with_community_datasets=False)]
        raise InputError(
            f"Unknown data set {name!r}: it is not an existing path, and TFDS has no such "
            f"name.{suggestion(name, known)} Give a data file, a folder, `digits` or a TFDS name."
        ) from None
    except ImportError:
        # COCO's builder needs TensorFlow just to describe itself. A prepared copy does not.
        with contextlib.suppress(tfds.core.DatasetNotFoundError):
            bare, keywords = tfds.core.naming.parse_builder_name_kwargs(name)
            return tfds.core.read_only_builder.builder_from_files(str(bare), **keywords)
        raise


def _prepare(name: str, builder: Any) -> None:
    # Fail before a long download, and not after it. A user's own builder may need no TensorFlow.
    in_catalogue = type(builder).__module__.startswith("tensorflow_datasets.")
    if importlib.util.find_spec("tensorflow"):
        importlib.import_module("tensorflow")  # Before TFDS does, which starts it at once.
        _keep_tensorflow_off_gpus()
    elif in_catalogue:
        raise InputError(_NEEDS_TENSORFLOW.format(name=name))
    config = tfds.download.DownloadConfig(try_download_gcs=False)
    builder.download_and_prepare(download_config=config, file_format="array_record")


def _labelled_splits(name: str, builder: Any) -> list[_Split]:
    """`train`, and `test` or else `validation` if it has labels."""
    names = list(builder.info.splits)
    splits = (_Split(name, builder, s) for s in ("test", "validation") if s in names)
    test = next(filter(None, splits), None)
    # VOC 2007's protocol trains on both, as the reader of its folder does.
    joined = builder.name == "voc" and test is not None and test.split == "test"
    train_name = "train+validation" if joined else "train"
    if "train" not in names or not (train := _Split(name, builder, train_name)):
        raise InputError(
            f"The TFDS set {name!r} has no labelled `train` split, only: "
            f"{', '.join(names)}. Build a `data.Dataset` from one of those in Python."
        )
    return [train, test] if test else [train]


def read(path: pathlib.Path, options: ReadOptions) -> Source:
    name = path.as_posix()
    with _explaining_failures(name), _without_bucket():
        _keep_tensorflow_off_gpus()
        builder = _builder(name)
        _keep_tensorflow_off_gpus()  # Some builders import it.
        key, _ = _keys_of(name, builder.info)
        feature, side = builder.info.features[key], options.image_size
        resized = None in feature.shape or (side and tuple(feature.shape) != (side, side, 3))
        if resized and not _is_picture(feature):
            refuse_options(options, FOR_IMAGES, f"The TFDS set {name!r} has no images")
        if not builder.is_prepared():
            _prepare(name, builder)
        if not builder.info.available_file_formats() & tfds.core.FileFormat.with_random_access():
            raise InputError(
                f"{builder.data_dir} holds TFRecord files, which only TensorFlow reads. Set "
                "TFDS_DATA_DIR to another folder, and the set is prepared there as ArrayRecord."
            )
        splits = _labelled_splits(name, builder)
        if resized:
            return _images.to_source(
                [_images.LabelledImages(s, s.labels()) for s in splits], options
            )
        return Source(*(split.as_stored() for split in splits))
