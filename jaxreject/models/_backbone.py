"""The networks that go by a name, and what a workflow needs to know of each.

A model's file enters its `Backbone` in `BACKBONES`, and the package's `__init__` imports that file.
"""

import inspect
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import optax
from flax import nnx

from jaxreject._errors import check_choice

Shape = tuple[int, ...]
Options = Mapping[str, Any]

_SMALL_SET = 10_000
SMALLEST_IMAGE_SIDE, LARGEST_SMALL_SIDE = 8, 64


class Examples(NamedTuple):
    """The encoded training data, as far as a network's defaults depend on it."""

    size: int
    shape: Shape
    sparse: bool = False
    rare_positives: bool = False
    has_reject_outputs: bool = False
    inputs: Any = None
    has_warm_up: bool = False  # Whether the loss begins with cross entropy.

    @property
    def are_few(self) -> bool:
        return self.size < _SMALL_SET

    @property
    def width(self) -> int:
        return math.prod(self.shape)


class Suggestion(NamedTuple):
    """Defaults for training. They were chosen on validation data."""

    learning_rate: float
    batch_size: int
    steps: int  # Small sets need many passes to get this many, and large ones only a few.
    options: Options
    most_epochs: int = 50
    average_weights: float = 0.0


def is_image(shape: Shape) -> bool:
    return len(shape) == 3 and min(shape[:2]) >= SMALLEST_IMAGE_SIDE


class Backbone:
    """How to build a network, and the inputs that it wants.

    Attributes:
        module: The network's class, as `module(size, num_outputs, **options, rngs=rngs)`. `size`
            is an example's number of features, or its shape where it `needs_images`.
        needs_images: Whether inputs must be `(height, width, channels)`.
        scales_inputs: Whether it takes raw inputs, once it has been shown them by `measure`.
    """

    needs_images = scales_inputs = False

    def __init__(self, module: type[Any]) -> None:
        self.module = module

    def is_default_for(self, shape: Shape) -> bool:
        """Whether examples of this shape get it when no model is named."""
        return False

    def suggest(self, examples: Examples) -> Suggestion:
        if examples.are_few:
            return Suggestion(3e-2, 64, 3000, {})
        return Suggestion(1e-2, 128, 3000, {})

    def defaults(self) -> dict[str, Any]:
        parameters = inspect.signature(self.module.__init__).parameters.values()
        return {p.name: p.default for p in parameters if p.default is not p.empty}

    def all_options(self, name: str, given: Options) -> dict[str, Any]:
        """Every keyword. A run stores them, so that it outlives a change of their defaults."""
        options = self.defaults()
        for keyword in given:
            check_choice(f"option of the {name}", keyword, options)
        return {**options, **given}

    def build(self, shape: Shape, num_outputs: int, options: Options, rngs: nnx.Rngs) -> nnx.Module:
        """An untrained network for examples of `shape`."""
        size = shape if self.needs_images else math.prod(shape)
        return self.module(size, num_outputs, **options, rngs=rngs)

    def measure(self, network: Any, train_inputs: Any) -> None:
        """Shows the training inputs to a built network that `scales_inputs`."""

    def adapt(
        self, optimizer: optax.GradientTransformation, options: Options, total_steps: int
    ) -> optax.GradientTransformation:
        """`optimizer`, with whatever else this network needs in training."""
        return optimizer


BACKBONES: dict[str, Backbone] = {}


def default_backbone(shape: Shape) -> str:
    return next(name for name, backbone in BACKBONES.items() if backbone.is_default_for(shape))
