"""Folders by class, tables of paths, COCO and VOC."""

import collections
import json
import shutil

import numpy as np
import pytest

from jaxreject import data
from jaxreject._dataset import Table
from jaxreject._errors import Option
from tests.data.files import refused, warned, write
from tests.data.pictures import classes, expected_tags, greys, picture, tags, write_coco, write_voc


def tree(root, *paths):
    for grey, path in enumerate(paths, 1):
        picture(root / path, grey)
    return root


def test_subfolders_are_classes_at_any_depth_and_litter_is_passed_over(tmp_path):
    tree(tmp_path, "train/old/1.png", "bus/2.PNG", "bus/.thumbs/3.png", "__MACOSX/4.png", "5.png")
    (tmp_path / "bus/._2.PNG").write_text("resource fork")
    (tmp_path / "bus/loop").symlink_to(tmp_path)
    (tmp_path / "ship").mkdir()
    source = data.load(tmp_path)
    assert (classes(source.train), source.test) == ({1: "train", 2: "bus"}, None)
    found = warned(source)
    assert (found["other_files"]["files"], found["empty_folders"]["names"]) == (
        ("5.png",),
        ("ship",),
    )


@pytest.mark.parametrize(
    ("others", "train", "test"),
    [
        ([], {}, None),
        (["Test/b/x.png"], {}, {3: "b"}),
        (["val/b/x.png", "test/unlabelled.png"], {}, {3: "b"}),
        (["valid/a/x.png", "test/b/x.png", "test/c/x.png"], {3: "a"}, {4: "b", 5: "c"}),
    ],
)
def test_splits_above_the_classes(tmp_path, others, train, test):
    source = data.load(tree(tmp_path, "train/a/x.png", "train/b/x.png", *others))
    assert classes(source.train) == {1: "a", 2: "b"} | train
    assert (source.test and classes(source.test)) == test


def test_a_second_folder_is_the_test_data(tmp_path):
    tree(tmp_path, "one/a/x.png", "one/b/x.png", "two/b/x.png")
    train, test = data.load(tmp_path / "one", test=tmp_path / "two")
    assert (classes(test), test.class_names) == ({3: "b"}, train.class_names)


@pytest.mark.parametrize(
    ("paths", "options", "cause"),
    [
        (["1.png"], {}, "no subfolders of images, only '1.png'"),
        (["train/1.png", "test/1.png"], {}, "no classes inside"),
        (["a/1.png"], {"label": "y"}, Option("label")),
        (["a/1.png"], {"image_size": 0}, Option("image_size")),
    ],
)
def test_a_folder_that_cannot_be_learnt_from(tmp_path, paths, options, cause):
    with refused(cause):
        data.load(tree(tmp_path, *paths), options=data.ReadOptions(**options))


def test_a_table_of_paths_has_every_option_of_tables(tmp_path, monkeypatch):
    tree(tmp_path, "x/1.png", "x/2 b.png", "x/3.png")
    monkeypatch.chdir(tmp_path / "x")
    rows = [
        ["id", "File", "kind", "words", "wet", "cold", "price"],
        ["1", "x/1.png", "a", "sun|sea", "1", "0", "0.1"],
        ["2", "x/gone.png", "b", "sun", "1", "1", "0.2"],
        ["3", " x\\2 b.png", "b", "", "?", "1", "0.3"],
        ["4", str(tmp_path / "x/3.png"), "", "sun", "0", "0", "0.4"],
    ]
    table = write(tmp_path, rows)

    def read(**options):
        return data.load(table, options=data.ReadOptions(skip_unreadable=True, **options)).train

    by_class = read(label="kind", cost_column="price")
    assert classes(by_class) == {1: "a", 2: "b"}
    np.testing.assert_allclose(by_class.costs, [0.1, 0.3])
    assert tags(read(label="words", image_column="file")) == {
        1: {"sun", "sea"},
        2: set(),
        3: {"sun"},
    }
    assert tags(read(label=["wet", "cold"])) == {1: {"wet"}, 2: {"wet?", "cold"}, 3: set()}
    with refused(r"gone.png \(.*data.csv, line 3\) is missing"):
        data.load(table, options=data.ReadOptions(label="kind"))


def test_paths_may_start_from_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tree(tmp_path, "x/1.png", "x/2.png"))
    train, test = data.load(
        write(tmp_path / "x", "path,label\nx/1.png,a\nx/2.png,b"),
        test=write(tmp_path, "Label;Path\nb;x/2.png", "test.csv"),
    )
    monkeypatch.chdir("x")
    assert (classes(train), classes(test)) == ({1: "a", 2: "b"}, {2: "b"})


def test_accents_match_however_they_are_composed(tmp_path):
    tree(tmp_path, "caf\u00e9.png", "the\u0301.png")
    table = write(tmp_path, "id,path,label\n1,cafe\u0301.png,a\n2,th\u00e9.png,b")
    assert classes(data.load(table).train) == {1: "a", 2: "b"}


def test_file_names_beside_features_are_pictures_only_if_they_are_there(tmp_path):
    table = write(tmp_path, "file,size,label\n1.png,5,a\n2.png,6,b")
    assert isinstance(data.load(table).train.inputs, Table)
    with refused(r"1\.png.*missing"):
        data.load(table, options=data.ReadOptions(ignore="size"))
    tree(tmp_path, "1.png", "2.png")
    assert greys(data.load(table).train.inputs) == [1, 2]
    assert data.load(table, options=data.ReadOptions(ignore="file")).train.inputs.shape == (2, 1)
    with refused(("'photo', 'mask'", Option("image_column"))):
        data.load(write(tmp_path, "photo,mask,label\n1.png,2.png,a"))


def test_coco(tmp_path):
    train, test = data.load(write_coco(tmp_path, ("train", "val", "test")))
    assert train.class_names == test.class_names == ("person", "cat", "dog", "toothbrush")
    assert tags(train) == expected_tags("train", difficult=False)
    assert tags(test) == expected_tags("val", difficult=False)
    files = [tmp_path / f"annotations/instances_{split}2017.json" for split in ("val", "train")]
    assert data.load(files[0], test=files[1]).test.fingerprint() == train.fingerprint()

    shutil.rmtree(tmp_path / "train2017")
    only_val = data.load(tmp_path)
    assert (tags(only_val.train), only_val.test) == (tags(test), None)
    assert warned(only_val)["unused_splits"]["files"] == ("instances_train2017.json",)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda record: record.pop("categories"), "not COCO's instances"),
        (lambda record: record["categories"].pop(0), "category 18 and does not list it"),
        (lambda record: record["images"].pop(), "image 10 and does not list it"),
        (lambda record: record["images"].append(record["images"][0]), "one id to two"),
        (lambda record: record["images"][0].update(file_name="no.jpg"), "no.jpg is missing"),
    ],
)
def test_faulty_coco(tmp_path, change, cause):
    path = write_coco(tmp_path, ["train"]) / "annotations/instances_train2017.json"
    record = json.loads(path.read_text())
    change(record)
    path.write_text(json.dumps(record))
    with refused(cause):
        data.load(tmp_path)


@pytest.mark.parametrize(
    ("year", "train", "test"), [(2007, ("train", "val"), "test"), (2012, ("train",), "val")]
)
def test_voc_follows_its_image_sets(tmp_path, year, train, test):
    folder = write_voc(tmp_path, year)
    for path in (folder, folder.parent, tmp_path):
        source = data.load(path)
        assert source.train.class_names == source.test.class_names == ("cat", "dog", "person")
        assert list(map(tags, source)) == [expected_tags(*train), expected_tags(test)]
    shutil.rmtree(folder / "ImageSets")
    assert tags(data.load(folder).train) == expected_tags(*train, test)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("<annotation><object>", "truncated or damaged"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><annotation>&b;</annotation>', "damaged.*Entities"),
        ("<annotation><object/></annotation>", "needs a <name>"),
        ("<html/>", "not a VOC"),
    ],
)
def test_faulty_voc(tmp_path, content, cause):
    (write_voc(tmp_path) / "Annotations/000010.xml").write_text(content)
    with refused(f"000010.xml.*{cause}"):
        data.load(tmp_path)


def test_real_coco(public_data):
    train = data.load(public_data / "tiny_coco").train
    record = json.loads((public_data / "tiny_coco/annotations/instances_val2017.json").read_text())
    assert train.inputs.shape == (50, 224, 224, 3)
    assert (train.num_classes, train.labels.any(0).sum()) == (80, 48)
    assert (train.class_names[0], train.class_names[79]) == ("person", "toothbrush")
    pairs = {(each["image_id"], each["category_id"]) for each in record["annotations"]}
    counts = collections.Counter(image for image, _ in pairs)
    assert train.labels.sum(1).tolist() == [counts[image["id"]] for image in record["images"]]


def test_real_voc(public_data):
    train = data.load(public_data / "voc100").train
    assert train.labels.shape == (100, 20)
    assert (train.labels | ~train.known).sum() == 164
    stems = sorted(path.stem for path in (public_data / "voc100/Annotations").iterdir())
    row, names = stems.index("2007_001027"), np.array(train.class_names)
    assert names[train.labels[row]].tolist() == ["bicycle", "chair", "tvmonitor"]
    assert names[~train.known[row]].tolist() == ["sofa"]
