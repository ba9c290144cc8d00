"""Stand-ins for four TFDS builders, which prepare a few pictures with no TensorFlow.

They have the real ones' names, versions, features and splits. A slow test holds them to that.
"""

import io

import numpy as np
import PIL.Image
import tensorflow_datasets as tfds

from jaxreject import data
from tests.data.pictures import SCENES, classes, expected_tags, tags

F = tfds.features
VOC_NAMES = """aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse
motorbike person pottedplant sheep sofa train tvmonitor""".split()  # noqa: SIM905
COCO_NAMES = ["person", "cat", "dog", *(f"thing {i}" for i in range(77))]
CIFAR_NAMES = "airplane automobile bird cat deer dog frog horse ship truck".split()  # noqa: SIM905
# Each split's greys. A picture's class is its grey's tens.
DIGITS = {"train": [5, 15, 25, 95], "test": [6, 96], "extra": [17]}
_BOX = F.BBox(0.1, 0.1, 0.5, 0.5)
_SPLITS = {"train": "train", "validation": "val", "test": "test"}


def _jpeg(grey):
    file = io.BytesIO()
    PIL.Image.new("RGB", (12 + grey, 8), (grey,) * 3).save(file, "JPEG")
    return io.BytesIO(file.getvalue())


class SvhnCropped(tfds.core.GeneratorBasedBuilder, skip_registration=True):
    VERSION = tfds.core.Version("3.1.0")
    splits, names = ("train", "test", "extra"), tuple("0123456789")

    def _info(self):
        label = F.ClassLabel(names=self.names)
        features = F.FeaturesDict(
            {"id": F.Text(), "image": F.Image(shape=(32, 32, 3)), "label": label}
        )
        return tfds.core.DatasetInfo(
            builder=self, features=features, supervised_keys=("image", "label")
        )

    def _split_generators(self, downloads):
        return {split: self._generate_examples(split) for split in self.splits}

    def _generate_examples(self, split):
        for grey in DIGITS[split]:
            image = PIL.Image.new("RGB", (32, 32), (grey,) * 3)
            yield grey, {"id": f"{split}_{grey}", "image": image, "label": grey // 10}


class Cifar10(SvhnCropped, skip_registration=True):
    VERSION = tfds.core.Version("3.0.2")
    splits, names = ("train", "test"), CIFAR_NAMES


class Voc(tfds.core.GeneratorBasedBuilder, skip_registration=True):
    VERSION = tfds.core.Version("5.0.0")
    BUILDER_CONFIGS = tuple(tfds.core.BuilderConfig(name=year) for year in ("2007", "2012"))

    def _info(self):
        objects = {
            "label": F.ClassLabel(names=VOC_NAMES),
            "bbox": F.BBoxFeature(),
            "pose": F.ClassLabel(names=["frontal", "rear", "left", "right", "unspecified"]),
            "is_truncated": np.bool_,
            "is_difficult": np.bool_,
        }
        features = {
            "image": F.Image(),
            "image/filename": F.Text(),
            "objects": F.Sequence(objects),
            "labels": F.Sequence(F.ClassLabel(names=VOC_NAMES)),
            "labels_no_difficult": F.Sequence(F.ClassLabel(names=VOC_NAMES)),
        }
        return tfds.core.DatasetInfo(builder=self, features=F.FeaturesDict(features))

    def _split_generators(self, downloads):
        return {name: self._generate_examples(split) for name, split in _SPLITS.items()}

    def _generate_examples(self, split):
        for grey, names in SCENES[split].items():
            withheld = split == "test" and self.builder_config.name != "2007"
            example = {"image": _jpeg(grey), "image/filename": f"{grey}.jpg"}
            yield grey, example | self._labels(grey, [] if withheld else names)

    def _labels(self, grey, names):
        rest = {"bbox": _BOX, "pose": "left", "is_truncated": False}
        return {
            "objects": [{"label": n.rstrip("?"), "is_difficult": "?" in n, **rest} for n in names],
            "labels": sorted({name.rstrip("?") for name in names}),
            "labels_no_difficult": sorted({name for name in names if "?" not in name}),
        }


class Coco(Voc, skip_registration=True):
    VERSION = tfds.core.Version("1.1.0")
    BUILDER_CONFIGS = tuple(tfds.core.BuilderConfig(name=year) for year in ("2014", "2017"))

    def _info(self):
        objects = {
            "id": np.int64,
            "area": np.int64,
            "bbox": F.BBoxFeature(),
            "label": F.ClassLabel(names=COCO_NAMES),
            "is_crowd": np.bool_,
        }
        features = {
            "image": F.Image(encoding_format="jpeg"),
            "image/filename": F.Text(),
            "image/id": np.int64,
            "objects": F.Sequence(objects),
        }
        return tfds.core.DatasetInfo(builder=self, features=F.FeaturesDict(features))

    def _labels(self, grey, names):
        rest = {"id": 1, "area": 4, "bbox": _BOX}
        objects = [{"label": name.rstrip("?"), "is_crowd": "?" in name, **rest} for name in names]
        return {"image/id": grey, "objects": objects}


NAMES = ("svhn_cropped", "cifar10", "voc/2007", "voc/2012", "coco/2017")


def stand_in(name, **keywords):
    bare, _, config = name.partition("/")
    (builder,) = (each for each in (SvhnCropped, Cifar10, Voc, Coco) if each.name == bare)
    return builder(config=config or None, file_format="array_record", **keywords)


def assert_loads_right(name):
    train, test = data.load(name, options=data.ReadOptions(image_size=32))
    assert train.inputs.shape[1:] == test.inputs.shape[1:] == (32, 32, 3)
    if name in ("svhn_cropped", "cifar10"):
        names = CIFAR_NAMES if name == "cifar10" else "0123456789"
        assert classes(train) == {grey: names[grey // 10] for grey in DIGITS["train"]}
        assert classes(test) == {grey: names[grey // 10] for grey in DIGITS["test"]}
        return
    is_voc = name.startswith("voc")
    *learnt, tested = ("train", "val", "test") if name in ("voc", "voc/2007") else ("train", "val")
    assert list(train.class_names) == (VOC_NAMES if is_voc else COCO_NAMES)
    assert tags(train) == expected_tags(*learnt, difficult=is_voc)
    assert tags(test) == expected_tags(tested, difficult=is_voc)
