"""A trained model's outputs, for any number of examples on any number of devices."""

import dataclasses
import functools
import math
import warnings
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from numpy.typing import ArrayLike, NDArray

from jaxreject import _meshes, models, posthoc, runs
from jaxreject._dataset import ArrayTree, Dataset, checked_inputs, checked_tree, leaves_of
from jaxreject._errors import InputError
from jaxreject.training._batches import first_input, input_batches, shares_of, steps_per_epoch
from jaxreject.training._devices import AXIS, CALLS_IN_FLIGHT, Devices, OneDevice
from jaxreject.training._step import Variables, split_model, streams_for

_SHORTEST_PADDED, _MOST_SHAPES, _ROWS_COMPARED = 8, 8, 4


class Outputs(NamedTuple):
    """A model's logits on labelled examples."""

    logits: NDArray[Any]
    data: Dataset


@_meshes.unset()
def output_shape(model: nnx.Module, inputs: Any) -> jax.ShapeDtypeStruct:
    """Of the outputs for one example. Nothing is computed."""
    probe = nnx.clone(model)
    models.set_mode(probe, train=False)
    graph, state = nnx.split(probe)
    # Without their shardings, which the loop does not follow.
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(np.shape(x), jnp.result_type(x)), state)
    return jax.eval_shape(
        lambda state, batch: models.call(nnx.merge(graph, state, copy=True), batch, train=False),
        shapes,
        first_input(inputs),
    )


@_meshes.unset()
def evaluation_function(
    model: nnx.Module, *, stacked: bool = False
) -> Callable[[Variables, Array], Array]:
    """`model` in evaluation mode, as each device runs it. A stack maps `[batch, members, ...]`."""
    model = nnx.clone(model)
    models.set_mode(model, train=False)
    graph, _, streams, _ = split_model(model)

    def apply(streams: Any, variables: Variables, inputs: Array) -> Array:
        # What still draws at evaluation draws the same each time, so predictions can be repeated.
        random = streams_for(streams, jnp.int32(0))
        with posthoc.highest_matmul_precision():
            return models.call(nnx.merge(graph, random, *variables, copy=True), inputs, train=False)

    mapped = jax.vmap(apply, (0, 0, 1), 1) if stacked else apply
    return functools.partial(mapped, jax.device_get(streams))


def fixed_variables(model: nnx.Module) -> Variables:
    """Values that depend on names and shapes alone, since a model may come trained or not."""
    _, params, _, statistics = split_model(model)
    weights, fixed = runs.named_arrays(params), {}
    for name, like in runs.named_arrays((params, statistics)).items():
        # NumPy promises that this generator's numbers never change.
        rng = np.random.RandomState(zlib.crc32(name.encode()))
        if not jnp.issubdtype(like.dtype, jnp.floating):
            values = np.zeros(like.shape)
        elif like.ndim > 1 and name.removeprefix("0.") in weights:
            values = rng.uniform(-2, 2, like.shape) / np.sqrt(like.size / like.shape[-1])
        else:  # It may be a variance.
            values = rng.uniform(0.1, 1, like.shape)
        fixed[name] = np.asarray(values).astype(like.dtype)
    return runs.filled((params, statistics), fixed)


@_meshes.unset()
def _trial_outputs(model: nnx.Module, *batches: Any) -> list[NDArray[Any]]:
    """In evaluation mode, with `fixed_variables`: a last layer of zeros would hide all else."""
    apply = jax.jit(jax.vmap(evaluation_function(model), (None, 0), axis_name=AXIS))
    variables = fixed_variables(model)
    found = (apply(variables, jax.tree.map(lambda x: x[None], batch)) for batch in batches)
    return [np.asarray(jax.tree.leaves(each)[0], np.float32)[0] for each in found]


def check_mode_switches(model: nnx.Module, inputs: Any) -> None:
    """Refuses a model whose answer for a row, in evaluation mode, depends on the rows beside it."""
    batch = first_input(inputs, _ROWS_COMPARED)
    copies = jax.tree.map(lambda x: x[np.zeros(len(x), int)], batch)
    # The row keeps its place, and so meets the same noise.
    first, again = (np.nan_to_num(each[:1]) for each in _trial_outputs(model, batch, copies))
    if not np.allclose(first, again, rtol=0, atol=1e-4 * abs(first).max()):
        raise InputError(
            "In evaluation mode, this model's output for a row depends on the other rows of its "
            "batch, as when `BatchNorm` has `use_running_average=False`. Give the model a field or "
            "an argument `train`, and pass `use_running_average=not train` on."
        )


def padded(array: NDArray[Any], lengths: Sequence[int], fill: int = 0) -> NDArray[Any]:
    """`array` with each example's axes filled up to these lengths."""
    whole = np.full((len(array), *lengths), fill, array.dtype)
    whole[tuple(map(slice, array.shape))] = array
    return whole


class Padding:
    """Fills unusual lengths with zeros up to a power of two, so that few shapes compile.

    Only where the model's outputs do not change by that, which is tried before it is done.
    """

    def __init__(
        self, model: nnx.Module, usual: tuple[Any, ...], *, is_allowed: bool = True
    ) -> None:
        """`usual` is the shape of an example that needs no padding."""
        self._model, self._usual = model, usual
        # In training, batch statistics would count the zeros.
        self._is_allowed = is_allowed and not jax.tree.leaves(nnx.state(model, nnx.BatchStat))
        self._is_harmless: dict[tuple[Any, ...], bool] = {}  # By the padded shapes.
        self._unpadded: set[tuple[Any, ...]] = set()
        # With a label for each token: the outputs' axes of length, and a leaf that has the same.
        self._axes, self._leaf = 0, 0

    def _shapes(self, inputs: Any) -> tuple[Any, ...]:
        usual = self._usual if isinstance(inputs, ArrayTree) else (self._usual,)
        shapes = [leaf.shape[1:] for leaf in leaves_of(inputs)]
        if [*map(len, shapes)] != [*map(np.size, usual)]:
            raise self._unlike(inputs)

        def rounded(length: int, plain: int) -> int:
            return (
                length if length == plain else max(1 << (length - 1).bit_length(), _SHORTEST_PADDED)
            )

        return tuple(tuple(map(rounded, *pair)) for pair in zip(shapes, usual, strict=True))

    def _unlike(self, inputs: Any, cause: str = "") -> InputError:
        wanted = ", ".join(map(str, ("N", *self._usual)))
        return InputError(f"The model takes inputs of shape ({wanted}); got {inputs.shape}.{cause}")

    def check(self, inputs: Any) -> None:
        """Refuses inputs that are unusual in anything but lengths that the model takes."""
        if inputs.shape[1:] == self._usual or inputs.shape[1:] in self._unpadded:
            return
        self._shapes(inputs)
        # One feature would broadcast against the statistics of several.
        if inputs.shape[-1] == 1 != self._usual[-1] and inputs.dtype.kind == "f":
            raise self._unlike(inputs)
        try:
            output_shape(self._model, inputs)
        except Exception as error:  # Each layer raises its own.
            raise self._unlike(inputs, f" It raises: {error!s:.200}") from error

    def _try(self, inputs: Any, longer: Any) -> bool:
        batches = (first_input(each, min(inputs.shape[0], 256)) for each in (inputs, longer))
        try:
            plain, filled = _trial_outputs(self._model, *batches)
        except Exception:  # Such as a table of positions that is too short.
            return False
        self._axes = axes = plain.ndim - 2
        pairs = zip(leaves_of(inputs), leaves_of(longer), strict=True)
        lengths = [(a.shape[1 : 1 + axes], b.shape[1 : 1 + axes]) for a, b in pairs]
        if (wanted := (plain.shape[1:-1], filled.shape[1:-1])) not in lengths:
            return False
        self._leaf, filled = lengths.index(wanted), filled[tuple(map(slice, plain.shape))]
        return bool(np.allclose(plain, filled, rtol=0, atol=2e-5 * abs(plain).max()))

    def __call__(self, inputs: Any) -> Any:
        """`inputs`, padded if that is needed and harmless."""
        if inputs.shape[1:] == self._usual:
            return inputs
        shapes, leaves = self._shapes(inputs), leaves_of(inputs)
        is_rounded = shapes == tuple(leaf.shape[1:] for leaf in leaves)
        if self._is_allowed and not is_rounded and isinstance(inputs, np.ndarray | ArrayTree):
            longer: Any = [*map(padded, leaves, shapes)]
            if isinstance(inputs, ArrayTree):
                longer = [ArrayTree(jax.tree.unflatten(jax.tree.structure(inputs.tree), longer))]
            (longer,) = longer
            if shapes not in self._is_harmless:
                tried = (np.concatenate(each) for each, ok in self._is_harmless.items() if ok)
                is_shorter = any((np.concatenate(shapes) <= each).all() for each in tried)
                self._is_harmless[shapes] = is_shorter or self._try(inputs, longer)
            if self._is_harmless[shapes]:
                return longer
        self.check(inputs)
        if inputs.shape[1:] not in self._unpadded and len(self._unpadded) == _MOST_SHAPES:
            warnings.warn(
                f"The inputs come in over {_MOST_SHAPES} shapes, and each compiles anew, since "
                "padding with zeros would change this model's outputs or its batch statistics. "
                "Pad them yourself to a few lengths.",
                RuntimeWarning,
                stacklevel=2,
            )
        self._unpadded.add(inputs.shape[1:])
        return inputs

    def lengths(self, inputs: Any) -> tuple[int, ...]:
        """Those of an example's outputs, once a call has padded these inputs or given them."""
        return leaves_of(inputs)[self._leaf].shape[1 : 1 + self._axes]

    def outputs(self, forward: Callable[[Any], NDArray[Any]], inputs: Any) -> NDArray[Any]:
        """`forward(inputs)`, by way of the padded inputs."""
        logits = forward(longer := self(inputs))
        return logits if longer is inputs else logits[:, *map(slice, self.lengths(inputs))]


class Forward:
    """A model, or a stack of them, in evaluation mode, compiled once for one batch size."""

    def __init__(
        self, model: nnx.Module, devices: Devices, batch_size: int, *, stacked: bool = False
    ) -> None:
        self._apply = devices.compile(evaluation_function(model, stacked=stacked))
        self._model, self._devices, self._batch_size = model, devices, devices.round_up(batch_size)

    @_meshes.unset()
    def __call__(
        self, variables: Variables, inputs: Any, rows: NDArray[Any] | None = None
    ) -> NDArray[Any]:
        """One row of logits for each input, from replicated parameters and statistics.

        A stack needs the `rows` of the inputs that each member reads, `[N, members]`.
        """
        rows, devices = np.arange(inputs.shape[0]) if rows is None else rows, self._devices
        shape = (steps_per_epoch(len(rows), self._batch_size), self._batch_size)
        # The last batch is filled from the first examples, whose extra outputs are cut below.
        plan = rows[np.arange(math.prod(shape)).reshape(shape) % len(rows)]
        shares = shares_of(self._model, inputs, devices)
        outputs: list[Any] = []
        for batch in input_batches(inputs, devices.local_rows(plan), shares):
            outputs.append(self._apply(variables, devices.shard(batch)))
            if len(outputs) > CALLS_IN_FLIGHT:
                outputs[-1 - CALLS_IN_FLIGHT].block_until_ready()
        return devices.collect(np.stack(jax.device_get(outputs)))[: len(rows)]


def predictor(
    model: nnx.Module, devices: Devices, batch_size: int
) -> Callable[[Any], NDArray[Any]]:
    """From inputs to `model`'s outputs, with its variables as they are now."""
    _, params, _, statistics = split_model(model)
    variables = devices.replicate((params, statistics))
    return functools.partial(Forward(model, devices, batch_size), variables)


@dataclasses.dataclass(frozen=True, eq=False)
class Classifier:
    """A trained model together with its decision rule.

    Attributes:
        model: Maps inputs to logits. Its variables are read once, at the first prediction. A Linen
            module is wrapped in a `models.LinenModel`, which holds its `variables`.
        rule: Maps logits to decisions or, for multi-label data, to probabilities.
        class_names: The name of each class index.
        input_shape: The shape of one example, or of each of its arrays. Other lengths also work if
            the model accepts them.
        devices: The devices to predict on. The default is all local devices.
    """

    model: nnx.Module = dataclasses.field(repr=False)
    rule: posthoc.Rule
    class_names: tuple[str, ...]
    input_shape: tuple[Any, ...]
    devices: Sequence[Any] | None = dataclasses.field(default=None, kw_only=True, repr=False)

    @functools.cached_property
    def _forward(self) -> Callable[[Any], NDArray[Any]]:
        return predictor(self.model, Devices(self.devices or jax.local_devices()), batch_size=128)

    @functools.cached_property
    def _forward_of_one(self) -> Callable[[Any], NDArray[Any]]:
        """A lone example is not worth filling a batch for, nor sharing among devices."""
        return predictor(self.model, OneDevice((self.devices or jax.local_devices())[:1]), 1)

    @functools.cached_property
    def _padding(self) -> Padding:
        return Padding(self.model, self.input_shape)

    def _inputs_and_costs(self, data: Any) -> tuple[Any, Any]:
        return (data.inputs, data.costs) if isinstance(data, Dataset) else (data, None)

    def _logits(self, inputs: Any) -> NDArray[Any]:
        takes_tree = any(isinstance(shape, tuple) for shape in self.input_shape)
        is_raw = takes_tree and not isinstance(inputs, ArrayTree)
        inputs = checked_tree(inputs) if is_raw else checked_inputs(inputs)
        forward = self._forward_of_one if inputs.shape[0] == 1 else self._forward
        return self._padding.outputs(forward, inputs)

    def logits(self, data: Any) -> NDArray[Any]:
        """Returns the logits of each example in a `Dataset` or an array of inputs."""
        return self._logits(self._inputs_and_costs(data)[0])

    def predict(self, data: Any, *, cost: ArrayLike | None = None) -> NDArray[Any]:
        """Returns a class index or `REJECT` for each example, or each token of a per-token model.

        A multi-label model returns each label's probability or, if `cost` is given, 1, 0 or
        `REJECT`. `cost` also changes the rejection cost of a `ce`, `tied`, `gce` or `defer` model.
        """
        inputs, row_costs = self._inputs_and_costs(data)
        *rows, width = (logits := self._logits(inputs)).shape
        if len(rows) > 1 and cost is not None and np.shape(cost) == tuple(rows):
            cost = np.ravel(cost)
        logits = logits.reshape(-1, width)  # A rule takes each token for a row.
        output = posthoc.apply_rule(self.rule, logits, row_costs=row_costs, cost=cost)
        return output.reshape(*rows, *output.shape[1:])
