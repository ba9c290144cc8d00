"""What a workflow needs to know of a network that goes by a name."""

import abc
import inspect
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import optax
from flax import nnx
from jax import Array
from numpy.typing import NDArray

from jaxreject._errors import check_choice
from jaxreject.models._pretrained import Weights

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


class Backbone(abc.ABC):
    """How to build a network, and the inputs that it wants.

    Attributes:
        module: The class whose keywords are its options.
        needs_images: Whether inputs must be `(height, width, channels)`.
        scales_inputs: Whether it takes raw inputs, once it has been shown them by `measure`.
        pretrained: The same network with pretrained weights, if it can take any.
    """

    module: type[nnx.Module]
    needs_images = scales_inputs = False
    pretrained: "Pretrained | None" = None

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

    @abc.abstractmethod
    def build(self, shape: Shape, num_outputs: int, options: Options, rngs: nnx.Rngs) -> nnx.Module:
        """An untrained network for examples of `shape`."""

    def measure(self, network: Any, train_inputs: Any) -> None:  # noqa: B027
        """Shows the training inputs to a built network that `scales_inputs`."""

    def adapt(
        self, optimizer: optax.GradientTransformation, options: Options, total_steps: int
    ) -> optax.GradientTransformation:
        """`optimizer`, with whatever else this network needs in training."""
        return optimizer


class Pretrained(Backbone):
    """A backbone that starts from weights: how to load them, feed them and hold them still."""

    @abc.abstractmethod
    def recognises(self, weights: Weights) -> bool: ...

    @abc.abstractmethod
    def check_inputs(self, shape: Shape) -> None:
        """Refuses examples that its weights cannot read."""

    @abc.abstractmethod
    def suggest_for_head(self, examples: Examples) -> Suggestion:
        """For training its head alone."""

    @abc.abstractmethod
    def load(
        self, network: Any, weights: Weights | None, options: Options, sample: NDArray[Any]
    ) -> nnx.Module:
        """The built `network` with any `weights`, behind what scales inputs like `sample`."""

    @abc.abstractmethod
    def rate_share(self, path: tuple[Any, ...], options: Options) -> float:
        """The share of the learning rate that the parameter under these names gets."""

    @abc.abstractmethod
    def head(self, loaded: Any) -> nnx.Linear:
        """The layer that is trained while all else is frozen."""

    @abc.abstractmethod
    def features(self, loaded: Any, inputs: Array) -> Array:
        """What the head reads."""
