"""Pictures on disk: in a folder for each class, or with COCO's or Pascal VOC's annotations.

Annotations give the set of classes in each image. Pictures to predict on may have any layout.
"""

import dataclasses
import json
import os
import pathlib
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxreject._errors import InputError, Note, input_error
from jaxreject.data import _files, _images
from jaxreject.data._encoder import Inputs, InputSchema
from jaxreject.data._images import ImageFiles, LabelledImages, is_picture_name
from jaxreject.data._parsing import listing, natural_order, truth

_SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_LITTER = ("__macosx", "@eadir", "thumbs.db", "desktop.ini")
_LAYOUTS = (
    "Give a folder with a subfolder of images for each class, COCO or VOC annotations, or IDX "
    "files; or a table of paths and labels."
)

_COCO_SPLIT = re.compile(r"instances_(train|val|test)\d*")
_PATHS_TRIED = 100

_VOC_RECORDS = "[!.]*.xml"


def _entries(folder: pathlib.Path | str) -> Iterator[os.DirEntry[str]]:
    """Without what operating systems and editors leave in folders."""
    try:
        with os.scandir(folder) as entries:
            yield from (e for e in entries if e.name[0] != "." and e.name.lower() not in _LITTER)
    except OSError as error:
        raise InputError(f"Cannot read {folder}: {error.strerror}.") from None


def _subfolders(folder: pathlib.Path) -> list[pathlib.Path]:
    return sorted(folder / entry.name for entry in _entries(folder) if entry.is_dir())


def _walk(folder: str, prefix: str, above: frozenset[str]) -> Iterator[str]:
    if (real := os.path.realpath(folder)) in above:  # A link that leads back up.
        return
    for entry in _entries(folder):
        if entry.is_dir():
            yield from _walk(entry.path, f"{prefix}{entry.name}/", above | {real})
        else:
            yield prefix + entry.name


def _files_under(folder: pathlib.Path) -> list[str]:
    """The relative paths of all files, at any depth, in an order that no file system changes."""
    return sorted(_walk(str(folder), "", frozenset()))


def _as_text(name: str | pathlib.Path) -> str:
    """A file's name, fit to be written as UTF-8 even if an old archive left it in another code."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _by_class(root: pathlib.Path, parts: Sequence[str], notes: list[Note]) -> LabelledImages:
    """The images of `root / part / class` for each part; "" is the root itself."""
    paths, classes, others = [], [], []
    spellings: dict[str, str] = {}
    for part in parts:
        for path in _files_under(root / part):
            name, inside, _ = path.partition("/")
            if inside and is_picture_name(path):
                paths.append(f"{part}/{path}" if part else path)
                classes.append(
                    spellings.setdefault(name, unicodedata.normalize("NFC", _as_text(name)))
                )
            else:
                others.append(path)
    folder, names = root / parts[0], natural_order(set(classes))
    if not paths:
        found = f", only {listing(others, 3)}" if others else ""
        raise InputError(
            f"{folder} has no IDX files, no annotations and no subfolders of images{found}. "
            f"{_LAYOUTS}"
        )
    if len(names) > 1 and all(name.lower() in _SPLITS for name in names):
        raise InputError(f"{folder} has {listing(names)}, but no classes inside them. {_LAYOUTS}")
    _files.MAX_CLASSES.check(folder, len(names))
    if others:
        template = (
            "Files that are not images, or are not in a class's folder, are left out "
            "({count:,}).\n  In {folder}: {files}."
        )
        files = listing(others, 3)
        notes.append(Note("other_files", template, count=len(files), folder=folder, files=files))
    if empty := [sub.name for sub in _subfolders(folder) if sub.name not in spellings]:
        template = "Folders with no images are left out.\n  In {folder}: {names}."
        notes.append(Note("empty_folders", template, folder=folder, names=listing(empty)))
    index = {name: i for i, name in enumerate(names)}
    labels = np.array([index[name] for name in classes])
    return _images.labelled(ImageFiles(root, paths), labels, names, notes=notes)


def _by_split(root: pathlib.Path) -> list[LabelledImages] | None:
    """None if the subfolders are classes, of which one may well be called "train"."""
    folders = _subfolders(root)
    roles = {_SPLITS.get(folder.name.lower()): folder for folder in folders}
    roles.pop(None, None)
    labelled = {role: folder.name for role, folder in roles.items() if _subfolders(folder)}
    if "train" not in labelled or len(roles) == 1 < len(folders):
        return None
    # As in Tiny ImageNet, a split may keep all its pictures in one folder that is no class.
    inside = {role: {sub.name for sub in _subfolders(root / n)} for role, n in labelled.items()}
    for role, names in inside.items():
        if len(names) == 1 and not names & inside["train"]:
            del labelled[role]
    notes, test = [], labelled.pop("test", None) or labelled.pop("validation", None)
    if "validation" in labelled:
        template = "{folder} joins the training data, which is split afresh."
        notes.append(Note("joined_validation", template, folder=roles["validation"]))
    if unused := [f.name for f in folders if f.name not in (*labelled.values(), test)]:
        template = "Anything that is not a labelled split is left out.\n  In {folder}: {names}."
        notes.append(Note("unused_splits", template, folder=root, names=listing(unused)))
    train = _by_class(root, sorted(labelled.values(), key=str.lower), notes)
    return [train, _by_class(root, [test], [])] if test else [train]


def read_folder(folder: pathlib.Path) -> list[LabelledImages]:
    """The training images and, if the folder has a test split, those."""
    if not folder.is_dir():
        raise InputError(
            f"{folder} is one image. Give a folder of them, or a table of their paths."
        )
    return _by_split(folder) or [_by_class(folder, [""], [])]


def images_to_predict_on(path: pathlib.Path, schema: InputSchema) -> Inputs:
    """An image's file, or all those under a folder."""
    if not (path.is_dir() or is_picture_name(path.name)):
        raise InputError(
            f"{path} is JSON, which is not read to predict on. Give the folder of its images, or "
            "save a table as CSV."
        )
    if not schema.encoder.pixels:
        raise InputError(
            f"The model was not trained on 8-bit images, so it cannot read {path}. Give data like "
            "the training data."
        )
    schema.refuse_keep(path)
    root, files = (path, _files_under(path)) if path.is_dir() else (path.parent, [path.name])
    if not (files := list(filter(is_picture_name, files))):
        raise InputError(f"{path} has no images, such as .jpg or .png files. Check the path.")
    rows = schema.pictures(ImageFiles(root, files))
    return dataclasses.replace(rows, kept={"path": [_as_text(root / name) for name in files]})


class _Instance(NamedTuple):
    image_id: Any
    category_id: Any


def _without_outlines(record: dict[str, Any]) -> Any:
    """As Python objects, the full set's outlines would take gigabytes."""
    if "image_id" in record and "category_id" in record:
        return _Instance(record["image_id"], record["category_id"])
    return record


def _split_name(path: pathlib.Path) -> str:
    return path.stem.removeprefix("instances").removeprefix("_")


def _picture_folders(path: pathlib.Path) -> list[pathlib.Path]:
    """Where the images of an annotation file may be, the likeliest first."""
    root = path.parent.parent if path.parent.name.lower() == "annotations" else path.parent
    split = _split_name(path)
    places = [root / split, root / "images" / split, root / "images", root]
    return [folder for folder in places if folder.is_dir()]


def _parse_coco(path: pathlib.Path) -> tuple[list[str], Any, list[str]]:
    """The images' file names, their labels, and the labels' names in the order of their ids."""
    try:
        record = json.loads(_files.read_text(path, None).content, object_hook=_without_outlines)
    except (json.JSONDecodeError, RecursionError) as error:
        raise _files.damaged(path, error) from None
    try:
        categories = {entry["id"]: str(entry["name"]) for entry in record["categories"]}
        names = {name: None for _, name in sorted(categories.items())}
        index = {name: i for i, name in enumerate(names)}
        files = [image["file_name"].replace("\\", "/") for image in record["images"]]
        rows = {image["id"]: row for row, image in enumerate(record["images"])}
        pairs = {(each.image_id, each.category_id) for each in record["annotations"]}
    except (AttributeError, KeyError, TypeError):
        raise InputError(
            f"{path} is JSON, but not COCO's instances: those have `images` (id, file_name), "
            "`categories` (id, name) and `annotations` (image_id, category_id). Give such a file, "
            "or save a table as CSV."
        ) from None
    if not pairs:
        raise InputError(f"{path} annotates no object. Give the file of a labelled split.")
    if len(rows) < len(files) or len(categories) < len(record["categories"]):
        raise InputError(f"{path} gives one id to two images or categories. Give each its own id.")
    _files.check_label_matrix(path, len(files), len(names))
    labels = np.zeros((len(files), len(names)), bool)
    for image, category in pairs:
        if image not in rows or category not in categories:
            what = f"image {image!r}" if image not in rows else f"category {category!r}"
            raise InputError(f"{path} annotates {what} and does not list it. Add it to its list.")
        labels[rows[image], index[categories[category]]] = True
    return files, labels, list(names)


def _read_instances(path: pathlib.Path, notes: Sequence[Note] = ()) -> LabelledImages:
    files, labels, names = _parse_coco(path)
    sample = files[:: max(1, len(files) // _PATHS_TRIED)]
    if (folder := _images.first_root(_picture_folders(path), sample)) is None:
        raise InputError(
            f"The images of {path}, such as {files[0]!r}, are in none of "
            f"{', '.join(map(str, dict.fromkeys(_picture_folders(path))))}. Put them in a folder "
            f"{_split_name(path) or 'images'!r} in the last of these."
        )
    return _images.labelled(ImageFiles(folder, files), labels, names, notes=notes)


def _instance_files(path: pathlib.Path) -> list[pathlib.Path]:
    if path.is_dir():
        return sorted([*path.glob("instances*.json"), *path.glob("[Aa]nnotations/instances*.json")])
    return [path] if path.is_file() and path.suffix.lower() == ".json" else []


def is_coco(path: pathlib.Path) -> bool:
    return bool(_instance_files(path))


def read_coco(folder: pathlib.Path) -> list[LabelledImages]:
    """COCO's training and test images, or those of one file that is given for the folder."""
    if len(paths := _instance_files(folder)) == 1:
        return [_read_instances(paths[0])]
    # The release's annotations come in one archive, and each split's pictures in another.
    at_hand = [p for p in paths if any(f.name == _split_name(p) for f in _picture_folders(p))]
    splits = [(match[1], p) for p in at_hand or paths if (match := _COCO_SPLIT.fullmatch(p.stem))]
    roles = dict(splits)
    if not roles or len(roles) < len(splits):
        raise input_error(
            "{folder} has {names}. Give the file to train on in place of the folder, and the one "
            "to test on as {option.test}.",
            folder=folder,
            names=listing(path.name for path in paths),
        )
    chosen = [roles[role] for role in ("train", "val", "test") if role in roles]
    chosen = [chosen[0], *chosen[1:][-1:]]
    unused = [path.name for path in paths if path not in chosen]
    template = "Left out, as a third split or because their images are missing: {files}."
    note = Note("unused_splits", template, files=listing(unused))
    return [_read_instances(chosen[0], [note] if unused else []), *map(_read_instances, chosen[1:])]


def _child(folder: pathlib.Path, *names: str) -> pathlib.Path | None:
    found = (path for path in sorted(folder.iterdir()) if path.name.lower() in names)
    return next(filter(pathlib.Path.is_dir, found), None)


def _parse_voc(path: pathlib.Path) -> tuple[str, dict[str, bool]]:
    """The image's file name, and for each class in it whether some object is not difficult."""
    from defusedxml import ElementTree

    try:
        root = ElementTree.fromstring(_files.read_text(path, None).content.decode())
    except (ElementTree.ParseError, ValueError) as error:  # The second is a refused entity.
        raise _files.damaged(path, error) from None
    if root.tag != "annotation":
        raise InputError(f"{path} is not a VOC <annotation>. Move it out of the folder.")
    clear: dict[str, bool] = {}
    for entry in root.findall("object"):  # A person's <part>s have names too, and are no classes.
        name = entry.findtext("name", "").strip()
        difficult = truth(entry.findtext("difficult", "").strip() or "0")
        if not name or difficult is None:
            raise InputError(f"{path}: each <object> needs a <name>, and <difficult> is 0 or 1.")
        clear[name] = clear.get(name, False) or not difficult
    return root.findtext("filename", "").strip(), clear


def _read_voc_split(
    annotations: pathlib.Path, pictures: pathlib.Path, ids: Sequence[str], notes: list[Note]
) -> LabelledImages:
    files = sorted(path.name for path in pictures.iterdir() if is_picture_name(path.name))
    by_stem = {name.rpartition(".")[0]: name for name in files}
    records = [_parse_voc(annotations / f"{stem}.xml") for stem in ids]
    names = natural_order({name for _, objects in records for name in objects})
    if not names:
        raise InputError(f"No file of {annotations} has an <object>. Give a labelled set.")
    _files.check_label_matrix(annotations, len(ids), len(names))
    index = {name: i for i, name in enumerate(names)}
    labels, known = np.zeros((len(ids), len(names)), bool), np.ones((len(ids), len(names)), bool)
    for row, (_, objects) in enumerate(records):
        for name, clear in objects.items():
            labels[row, index[name]] = known[row, index[name]] = clear
    # Files get renamed in pairs, and the name inside is then stale.
    paths = [
        by_stem.get(stem) or written or f"{stem}.jpg"
        for stem, (written, _) in zip(ids, records, strict=True)
    ]
    return _images.labelled(ImageFiles(pictures, paths), labels, names, known, notes)


def _image_sets(root: pathlib.Path, annotated: set[str], notes: list[Note]) -> list[list[str]]:
    """The challenge's protocol: trainval against test, or train against val with no test labels."""
    sets = {}
    for name in ("train", "val", "trainval", "test"):
        if (path := root / "ImageSets" / "Main" / f"{name}.txt").is_file():
            lines = _files.read_text(path, None).content.decode().splitlines()
            sets[name] = list(dict.fromkeys(filter(None, map(str.strip, lines))))
    train, val, test = (sets.get(name, []) for name in ("train", "val", "test"))
    both = sets.get("trainval") or list(dict.fromkeys(train + val))
    if both and (unlabelled := [stem for stem in test if stem not in annotated]):
        template = "The test set is left out.\n  {folder} has no XML for {names}."
        notes.append(Note("unlabelled_test_set", template, folder=root, names=listing(unlabelled)))
        test = []
    parts = [both, test] if test or not (train and val) else [train, val]
    if shared := sorted(set(parts[0]) & set(parts[1])):
        raise InputError(
            f"{root / 'ImageSets' / 'Main'} lists {listing(shared)} for both training and testing. "
            "Take them out of one list."
        )
    return [part for part in parts if part]


def _annotation_folders(folder: pathlib.Path) -> list[pathlib.Path]:
    """Each year's, under a VOCdevkit; or else the folder's own."""
    years = [*folder.glob("VOC*/Annotations"), *folder.glob("VOCdevkit/VOC*/Annotations")]
    return years or list(filter(None, [_child(folder, "annotations")]))


def is_voc(path: pathlib.Path) -> bool:
    folders = _annotation_folders(path) if path.is_dir() else []
    return any(any(folder.glob(_VOC_RECORDS)) for folder in folders)


def read_voc(folder: pathlib.Path) -> list[LabelledImages]:
    annotations, *others = _annotation_folders(folder)
    if others:
        found = sorted(str(path.parent.relative_to(folder)) for path in (annotations, *others))
        raise input_error(
            "{folder} has {found}. Give one, and any other as {option.test}.",
            folder=folder,
            found=listing(found),
        )
    root, annotated = annotations.parent, {path.stem for path in annotations.glob(_VOC_RECORDS)}
    if (pictures := _child(root, "jpegimages") or _child(root, "images")) is None:
        raise InputError(f"{annotations} has no folder JPEGImages beside it. Put the images there.")
    notes: list[Note] = []
    if not (parts := _image_sets(root, annotated, notes)):
        parts = [sorted(annotated)]
        count = sum(is_picture_name(path.name) for path in pictures.glob("[!.]*"))
        if count > len(annotated):
            template = "Images: {count:,} with no XML file are left out."
            notes.append(Note("unannotated_pictures", template, count=count - len(annotated)))
    return [
        _read_voc_split(annotations, pictures, ids, [] if i else notes)
        for i, ids in enumerate(parts)
    ]
