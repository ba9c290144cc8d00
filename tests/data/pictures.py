"""Small sets of pictures, laid out as the published ones are. Each is one grey, which names it."""

import json

import PIL.Image

# Each picture's objects by its grey. A name with ? is a difficult object.
SCENES = {
    "train": {10: ["cat", "cat", "dog"], 20: [], 30: ["dog?", "person"], 40: ["cat?", "cat"]},
    "val": {50: ["person"], 60: ["cat?"]},
    "test": {70: ["dog"], 80: ["person", "dog?"]},
}
COCO_IDS = {"dog": 18, "person": 1, "toothbrush": 90, "cat": 17}


def picture(path, grey, size=(12, 8)):
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.new("RGB", size, (grey,) * 3).save(path)
    return path


def greys(inputs):
    return (inputs.read() if hasattr(inputs, "read") else inputs)[:, 0, 0, 0].tolist()


def classes(part):
    return dict(zip(greys(part.inputs), (part.class_names[i] for i in part.labels), strict=True))


def tags(part):
    """Each picture's labels by its grey, with ? on one that is unknown."""
    found = {}
    for row, grey in enumerate(greys(part.inputs)):
        found[grey] = {name for i, name in enumerate(part.class_names) if part.labels[row, i]}
        if part.known is not None:
            found[grey] |= {
                f"{n}?" for i, n in enumerate(part.class_names) if not part.known[row, i]
            }
    return found


def expected_tags(*splits, difficult=True):
    scenes = {grey: names for split in splits for grey, names in SCENES[split].items()}
    if not difficult:
        return {grey: {name.rstrip("?") for name in names} for grey, names in scenes.items()}
    return {g: {n for n in names if n[:-1] not in names} for g, names in scenes.items()}


def write_coco(root, splits=("train", "val"), categories=COCO_IDS):
    (root / "annotations").mkdir(parents=True, exist_ok=True)
    for split in splits:
        images, annotations = [], []
        for grey, names in reversed(SCENES[split].items()):
            path = picture(root / f"{split}2017" / f"{grey:012}.jpg", grey)
            images.append({"id": grey, "file_name": path.name, "width": 12, "height": 8})
            for name in names:
                shape = {"bbox": [1, 1, 2, 2], "area": 4, "segmentation": [[1, 1, 3, 1, 3, 3]]}
                ids = {"id": len(annotations), "category_id": categories[name.rstrip("?")]}
                annotations.append({"image_id": grey, "iscrowd": int("?" in name), **ids, **shape})
        record = {
            "images": images,
            "categories": [{"id": i, "name": name} for name, i in categories.items()],
        }
        name, more = (
            ("image_info", {}) if split == "test" else ("instances", {"annotations": annotations})
        )
        (root / f"annotations/{name}_{split}2017.json").write_text(json.dumps(record | more))
    return root


def write_voc(root, year=2007):
    """As in the releases, only 2007 has its test annotations."""
    folder = root / f"VOCdevkit/VOC{year}"
    for name in ("Annotations", "ImageSets/Main"):
        (folder / name).mkdir(parents=True)
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>3</xmax><ymax>3</ymax></bndbox>"
    for split, scenes in SCENES.items():
        (folder / f"ImageSets/Main/{split}.txt").write_text("".join(f"{g:06}\n" for g in scenes))
        for grey, names in scenes.items():
            picture(folder / f"JPEGImages/{grey:06}.jpg", grey)
            objects = "".join(
                f"<object><part><name>head</name>{box}</part><name>{name.rstrip('?')}</name>"
                f"<pose>Left</pose><truncated>0</truncated>{box}"
                f"<difficult>{int('?' in name)}</difficult></object>"
                for name in names
            )
            if year == 2007 or split != "test":
                (folder / f"Annotations/{grey:06}.xml").write_text(
                    f"<annotation><filename>{grey:06}.jpg</filename><owner><name>Ann</name></owner>"
                    f"<size><width>12</width><height>8</height></size>{objects}</annotation>"
                )
    return folder
