"""A small release in VQA v2's published format. Some answers need the picture, some the words."""

import json

import PIL.Image

COLOURS = ("red", "blue")


def asked(colour):
    """Each question with its answer type and its ten answers."""
    return [
        ("What color is it?", "other", [colour] * 7 + [f"The {colour}.", "dark", "dark"]),
        ("How many are there?", "number", ["two"] * 3 + ["2"] * 6 + ["3"]),
        ("Is it a picture?", "yes/no", ["yes"] * 10),
        ("Which sign is shown?", "other", ["+ sign"] * 10),
    ]


def write_release(folder):
    for split, image_ids in (("train2014", range(9, 49)), ("val2014", range(581_000, 581_006))):
        (folder / split).mkdir(parents=True)
        questions, annotations = [], []
        for image_id in reversed(image_ids):
            colour = COLOURS[image_id % 2]
            PIL.Image.new("RGB", (20, 15), colour).save(
                folder / split / f"COCO_{split}_{image_id:012}.jpg"
            )
            for number, (text, kind, answers) in enumerate(asked(colour)):
                ids = {"image_id": image_id, "question_id": 1000 * image_id + number}
                given = [
                    {"answer": answer, "answer_confidence": "yes", "answer_id": index}
                    for index, answer in enumerate(answers, 1)
                ]
                kinds = {"question_type": text[:8].lower(), "answer_type": kind}
                questions.append(ids | {"question": text})
                annotations.append(
                    ids | kinds | {"multiple_choice_answer": answers[0], "answers": given}
                )
        about = {"info": {}, "license": {}, "data_type": "mscoco", "data_subtype": split}
        (folder / f"v2_OpenEnded_mscoco_{split}_questions.json").write_text(
            json.dumps(about | {"task_type": "Open-Ended", "questions": questions})
        )
        (folder / f"v2_mscoco_{split}_annotations.json").write_text(
            json.dumps(about | {"annotations": annotations[::-1]})
        )
    return folder
