"""Sets of settings that go by a name. docs/results.md says how they were chosen."""

from typing import Any

RECIPES: dict[str, dict[str, Any]] = {
    "best": {
        "method": "ce",
        "model": "cnn",
        "model_options": {"depth": 2},
        "augment": ("averaged_flip",),
        "average_weights": 0.998,
        "epochs": 8,
        "batch_size": 128,
        "learning_rate": 0.01,
    },
}
