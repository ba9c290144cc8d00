"""Sets of settings that go by a name. docs/results.md says how they were chosen."""

from typing import Any, NamedTuple

from jaxreject import models


class Recipe(NamedTuple):
    """`settings` are keywords of `TrainConfig`, for data of `tasks` that suits their model.

    Those `in_colour` replace them for images of three channels or more.
    """

    tasks: tuple[str, ...]
    purpose: str
    settings: dict[str, Any]
    in_colour: dict[str, Any]


RECIPES = {
    "best": Recipe(
        ("classes", "deferral"),
        f"trains the CNN on images of {models.SMALLEST_IMAGE_SIDE} to {models.LARGEST_SMALL_SIDE} "
        "pixels a side, with one class each",
        {
            "method": "ce",
            "model": "cnn",
            "model_options": {"depth": 2},
            "augment": ("averaged_flip",),
            "average_weights": 0.998,
            "epochs": 8,
            "batch_size": 128,
            "learning_rate": 0.01,
        },
        {"augment": ("crop", "averaged_flip"), "epochs": 28},
    ),
}
