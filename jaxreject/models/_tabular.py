"""The network for tables and text."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import Array
from numpy.typing import NDArray
from scipy import sparse

from jaxreject import _checks
from jaxreject._errors import InputError, input_error
from jaxreject.models._backbone import BACKBONES, Backbone, Examples, Options, Shape, Suggestion
from jaxreject.models._wrappers import InputStatistic, SparseRows

_NORMAL_SPAN = 3.3  # From the 5% to the 95% quantile, in standard deviations.
_BOUND = 3.0

# Parameters count for these multiples of themselves. Under Adam that sets each kind's own pace,
# while the rate and the weight decay keep the sizes that they have for other networks.
_WEIGHT, _GATE, _LINEAR = 0.2, 1.6, 2.0
_INPUT_GAIN, _FIRST_RAMP_GATE = 2.0, 0.25
_PENALTY, _RAMP_PENALTY, _PENALTY_FALL = 0.16, 0.25, math.exp(-6)
_LINEAR_STEPS, _LINEAR_SHARE, _CATEGORY_PACE = 60, 0.2, 0.1

_MOST_BINS, _FEWEST_BINS, _RAMPS = 24, 3, 512
_BATCH_SIZES = ((500, 32), (2000, 64), (10_000, 128), (math.inf, 256))  # Under so many rows.
_VOCABULARY = 1000
_FIRST_LAYER_WEIGHTS = 4_000_000
_FEATURE_STEPS = 2_000_000  # A step's time grows with the features, so wide inputs get fewer.


class ByteDropout(nnx.Module):
    """Dropout that draws a byte for each unit, so `rate` is rounded down to 256ths.

    Whole random words would take much of a small step.
    """

    def __init__(self, rate: float, *, rngs: nnx.Rngs) -> None:
        _checks.Interval(0, 1, "[)").check("dropout", rate)
        self.rate, self._dropped = float(rate), int(256 * rate)
        self.deterministic = False  # `train()` and `eval()` set it.
        self.rngs: Any = rngs["dropout"].fork() if self._dropped else None

    def __call__(self, inputs: Array) -> Array:
        if self.deterministic or not self._dropped:
            return inputs
        *rows, width = inputs.shape
        words = jax.random.bits(self.rngs(), (*rows, math.ceil(width / 4)), jnp.uint32)
        draws = jax.lax.bitcast_convert_type(words, jnp.uint8).reshape(*rows, -1)[..., :width]
        return jnp.where(draws < self._dropped, 0, inputs * (256 / (256 - self._dropped)))


def numeric_columns(inputs: Any) -> NDArray[Any]:
    """Those with over two values. Among sparse ones, only the centred: the rest count words."""
    columns = np.arange(inputs.shape[1])
    if sparse.issparse(inputs):
        is_filled = np.bincount(inputs.indices, minlength=len(columns)) > inputs.shape[0] / 2
        columns = np.intersect1d(columns[is_filled], inputs.indices[inputs.data < 0])
        inputs = inputs[:, columns].toarray()
    return columns[((inputs != inputs.min(0)) & (inputs != inputs.max(0))).any(0)]


def _edges(values: NDArray[Any], bins: int) -> NDArray[Any]:
    """Quantiles in which no value counts for more than a bin, or a common 0 would take most."""
    distinct, counts = np.unique(values, return_counts=True)
    weights = np.minimum(counts, len(values) / max(bins, 1))
    ranks = weights.cumsum() - weights / 2
    wanted = np.linspace(ranks[0], ranks[-1], bins + 1)
    return distinct[np.searchsorted(ranks, wanted - 1e-6)]


class Numbers(nnx.Module):
    """Each number robustly scaled, and then a ramp for each of its `bins`.

    A ramp rises from 0 to 1 across a quantile bin (Gorishniy et al., 2022), so one weight can make
    a step there, as a tree's split does. All features are bounded, and so outliers do no harm.
    """

    def __init__(self, count: int, bins: int) -> None:
        self.columns = InputStatistic(np.zeros(count, np.int32))
        # Of each feature: where it starts, its slope, and its mean on the training rows.
        self.starts, self.slopes, self.means = (
            InputStatistic(np.zeros((count, 1 + bins), np.float32)) for _ in range(3)
        )

    def measure(self, inputs: Any) -> None:
        """Takes its columns and their quantiles from the training inputs."""
        count, width = self.starts.shape
        columns = np.resize(numeric_columns(inputs), count)
        block = inputs[:, columns].toarray() if sparse.issparse(inputs) else inputs[:, columns]
        starts, slopes, means = np.zeros((3, count, width), np.float32)
        for index, values in enumerate(block.T.astype(np.float64)):
            low, median, high = np.quantile(values, [0.05, 0.5, 0.95])
            edges = _edges(values, width - 1)
            spans = np.append((high - low) / _NORMAL_SPAN or values.std(), np.diff(edges))
            starts[index] = np.append(median, edges[:-1])
            slopes[index] = 1 / np.where(spans > np.finfo(np.float32).tiny, spans, np.inf)
            ramps = (values[:, None] - starts[index, 1:]) * slopes[index, 1:]
            means[index, 1:] = ramps.clip(0, 1).mean(0)
        self.columns = InputStatistic(columns.astype(np.int32))
        self.starts, self.slopes, self.means = map(InputStatistic, (starts, slopes, means))

    def __call__(self, values: Array) -> Array:
        """From `[rows, count]` to `[rows, count, 1 + bins]`."""
        scaled = (values[..., None] - self.starts[...][None]) * self.slopes[...][None]
        size = jnp.clip(scaled[..., :1], -1e6, 1e6)
        bounded = size / jnp.sqrt(1 + jnp.square(size / _BOUND))
        return (
            jnp.concatenate([bounded, jnp.clip(scaled[..., 1:], 0, 1)], -1) - self.means[...][None]
        )


def _layer(inputs: int, outputs: int, fan_in: float, rngs: nnx.Rngs, **keywords: Any) -> nnx.Linear:
    start = nnx.initializers.variance_scaling(inputs / fan_in / _WEIGHT**2, "fan_in", "uniform")
    return nnx.Linear(inputs, outputs, kernel_init=start, rngs=rngs, **keywords)


def _filled(shape: Shape, value: float = 0.0) -> nnx.Param[Array]:
    return nnx.Param(jax.device_put(np.full(shape, value, np.float32)))


class _Parts(NamedTuple):
    """A batch as both paths read it: `Numbers`' features, and the other inputs with their scales.

    Where `columns` is given, `others` has only those.
    """

    numbers: Array | None
    others: Any = None
    scales: Any = None
    columns: Array | slice = slice(None)

    def weighted(self, weights: Array, gates: Array | None = None) -> Array:
        """`others @ weights`. The factors go on the weights, which are the fewer."""
        factors = self.scales if gates is None else self.scales * gates
        rows = jnp.asarray(weights)[self.columns] * jnp.asarray(factors)[self.columns, None]
        return self.others @ rows


class _Linear(nnx.Module):
    """A linear model, of the numbers' sizes and the other inputs."""

    def __init__(self, numbers: int, others: int, num_outputs: int) -> None:
        self.numbers, self.others = (_filled((n, num_outputs)) for n in (numbers, others))
        self.bias = _filled((num_outputs,))

    def __call__(self, parts: _Parts) -> Array:
        total = self.bias[...][None]
        if parts.numbers is not None:
            total += parts.numbers[..., 0] @ self.numbers[...]
        if parts.others is not None:
            # Under Adam a rare category's weight would move as fast as any, and overfit.
            total += _CATEGORY_PACE * parts.weighted(self.others[...])
        return _LINEAR * total


class _Deep(nnx.Module):
    """An MLP behind a gate on each input and each ramp."""

    def __init__(
        self,
        shape: tuple[int, int, int],
        sizes: Sequence[int],
        dropout: float,
        batch_norm: bool,
        rngs: nnx.Rngs,
    ) -> None:
        (numbers, bins, others), (*widths, num_outputs) = shape, sizes
        first, fan_in = widths[0], (others or numbers) + numbers * bins
        if numbers:
            self.number_gates = _filled((numbers, 1), 1 / _GATE)
            self.ramp_gates = _filled((numbers, bins), _FIRST_RAMP_GATE / _GATE)
            self.numbers = _layer(numbers * (1 + bins), first, fan_in, rngs, use_bias=False)
        if others:
            self.other_gates = _filled((others,), 1 / _GATE)
            self.others = _layer(others, first, fan_in, rngs, use_bias=False)
        self.bias, self.dropout = _filled((first,)), ByteDropout(dropout, rngs=rngs)
        self.layers = nnx.data([_layer(a, b, a, rngs) for a, b in itertools.pairwise(sizes)])
        if not batch_norm:  # With it, outputs that all start alike would all turn to rejecting.
            self.layers[-1].kernel = _filled((widths[-1], num_outputs))
        norms = [nnx.BatchNorm(width, momentum=0.9, rngs=rngs) for width in widths if batch_norm]
        self.norms = nnx.data(norms)

    def __call__(self, parts: _Parts) -> Array:
        total, numbers = self.bias[...][None], parts.numbers
        if numbers is not None:
            ramps = _GATE * self.ramp_gates[...]
            gates = jnp.pad(ramps, ((0, 0), (1, 0)), constant_values=_INPUT_GAIN)
            gated = numbers * (_GATE * self.number_gates[...] * gates)[None]
            total += self.numbers(gated.reshape(gated.shape[0], -1))
        if parts.others is not None:
            gates = _INPUT_GAIN * _GATE * self.other_gates[...]
            total += parts.weighted(self.others.kernel[...], gates)
        hidden = _WEIGHT * total
        for layer, norm in itertools.zip_longest(self.layers, self.norms):
            hidden = _WEIGHT * layer(self.dropout(nnx.relu(norm(hidden) if norm else hidden)))
        return hidden


class Tabular(nnx.Module):
    """The sum of a linear model and a gated MLP, which reads numbers as `Numbers`.

    `schedule` lets the linear model learn first, and lowers a penalty on the gates as training goes
    on. So the model grows from simple to rich, and to choose an epoch is to choose how rich.

    Args:
        numbers: How many inputs are numbers. `measure` finds them.
        bins: The quantile bins of each.
        sparse: Whether the other inputs are mostly 0. Then it can read `SparseRows`.
        widths: Of the MLP. With none, the model is linear.
        input_dropout: On the inputs that are not numbers.
        penalty: The first weight of the L1 penalty on the gates, which shuts useless inputs out.
        linear: Whether it has the linear model.
    """

    def __init__(
        self,
        num_features: int,
        num_outputs: int,
        *,
        numbers: int = 0,
        bins: int = _MOST_BINS,
        sparse: bool = False,
        widths: Sequence[int] = (128, 128),
        dropout: float = 0.125,
        input_dropout: float = 0.0,
        batch_norm: bool = False,
        penalty: float = 0.0,
        linear: bool = True,
        rngs: nnx.Rngs,
    ) -> None:
        _checks.count("bins", bins, least=0)
        _checks.NON_NEGATIVE.check("penalty", penalty)
        if not (linear or widths):
            raise InputError("With no `linear` model and no `widths`, nothing is left. Give one.")
        others = num_features if numbers < num_features else 0
        self.takes_sparse, self._has_others = sparse, bool(others)
        self.numbers = Numbers(numbers, bins) if numbers else None
        self.centres = InputStatistic(np.zeros(0 if sparse else others, np.float32))
        self.scales = InputStatistic(np.zeros(others, np.float32))
        self.input_dropout = ByteDropout(input_dropout, rngs=rngs)
        self.linear = _Linear(numbers, others, num_outputs) if linear else None
        shape, sizes = (numbers, bins, others), (*widths, num_outputs)
        self.deep = _Deep(shape, sizes, dropout, batch_norm, rngs) if widths else None

    def measure(self, inputs: Any) -> None:
        """Takes the scale of each input from the training rows."""
        if self.numbers is not None:
            self.numbers.measure(inputs)
        if not self._has_others:
            return
        scales = np.ones(inputs.shape[1], np.float32)
        if not self.takes_sparse:  # The encoder has scaled sparse inputs.
            spans = inputs.max(0).astype(np.float64) - inputs.min(0)
            scales /= np.where(spans > 0, spans, np.inf)
            self.centres = InputStatistic(inputs.mean(0, np.float64).astype(np.float32))
        if self.numbers is not None:
            scales[self.numbers.columns[...]] = 0
        self.scales = InputStatistic(scales)

    def _parts(self, inputs: Any) -> _Parts:
        columns, values = inputs if isinstance(inputs, SparseRows) else (slice(None), inputs)
        numbers = None
        if self.numbers is not None:
            own = jnp.asarray(self.numbers.columns[...])
            if isinstance(inputs, SparseRows):
                matches = inputs.columns[:, None] == own[None]
                numbers = self.numbers(values[:, matches.argmax(0)] * matches.any(0)[None])
            else:
                numbers = self.numbers(values[:, own])
        if not self._has_others:
            return _Parts(numbers)
        centred = values if self.takes_sparse else values - self.centres[...][None]
        return _Parts(numbers, self.input_dropout(centred), self.scales[...], columns)

    def __call__(self, inputs: Array | SparseRows) -> Array:
        parts = self._parts(inputs)
        first, *rest = (path(parts) for path in (self.linear, self.deep) if path is not None)
        return sum(rest, first)


def schedule(
    optimizer: optax.GradientTransformation, options: Options, total_steps: int
) -> optax.GradientTransformation:
    """`optimizer` with the falling penalty on the gates, and with the MLP held back at first."""
    shares = {"other_gates": 1.0, "number_gates": 1.0, "ramp_gates": _RAMP_PENALTY}
    wait = min(_LINEAR_STEPS, _LINEAR_SHARE * total_steps) if options["linear"] else 0
    inner = optax.with_extra_args_support(optimizer)

    def names(path: Any) -> list[Any]:
        return [getattr(part, "key", None) for part in path]

    def update(grads: Any, state: Any, params: Any = None, **extras: Any) -> tuple[Any, Any]:
        step, inner_state = state
        weight = _GATE * options["penalty"] * _PENALTY_FALL ** (step / total_steps)
        pace = jnp.clip((step + 1 - wait) / (wait + 1), 0, 1)

        def penalised(path: Any, grad: Array, value: Array) -> Array:
            share = sum(shares.get(name, 0) for name in names(path))
            return grad + share * weight * jnp.sign(value) if share else grad

        def paced(path: Any, change: Array) -> Array:
            return pace * change if "deep" in names(path) else change

        grads = jax.tree.map_with_path(penalised, grads, params)
        changes, inner_state = inner.update(grads, inner_state, params, **extras)
        return jax.tree.map_with_path(paced, changes), (step + 1, inner_state)

    return optax.GradientTransformationExtraArgs(lambda p: (jnp.int32(0), inner.init(p)), update)


class TabularBackbone(Backbone):
    scales_inputs = True

    def suggest(self, examples: Examples) -> Suggestion:
        if len(examples.shape) != 1:
            template = (
                "{option.model:tabular} needs a row of features; these examples have shape "
                "{shape}. Leave it out."
            )
            raise input_error(template, shape=examples.shape)
        numbers = len(numeric_columns(examples.inputs))
        bins = min(_RAMPS // max(numbers, 1), _MOST_BINS)
        is_wide = examples.sparse and examples.width > _VOCABULARY
        first = min(128, max(_FIRST_LAYER_WEIGHTS // examples.width, 32))
        options: dict[str, Any] = {
            "numbers": numbers,
            "bins": bins if bins >= _FEWEST_BINS else 0,
            "sparse": examples.sparse,
            "batch_norm": examples.has_reject_outputs,
            # With no gates it would learn rare words by heart, and a reject output would saturate.
            "linear": not (is_wide or examples.has_reject_outputs),
        }
        if is_wide and not numbers:
            options |= {"widths": (first,), "dropout": 0.3, "input_dropout": 0.3}
            # Normalised, it learns too slowly for so few steps, and a warm-up prevents collapse.
            options["batch_norm"] &= not examples.has_warm_up
            return Suggestion(0.03, 256 if examples.size >= 2000 else 64, 400, options, 10)
        # Where a model rejects, its loss is flat, and a penalty would shut every gate.
        penalty = 0 if examples.has_reject_outputs else round(_PENALTY / examples.size**0.5, 4)
        options |= {"widths": (first, 128), "penalty": penalty}
        batch_size = next(size for rows, size in _BATCH_SIZES if examples.size < rows)
        steps = min(max(_FEATURE_STEPS // examples.width, 400), 4000)
        return Suggestion(0.05, batch_size, steps, options, 40, average_weights=0.98)

    def measure(self, network: Any, train_inputs: Any) -> None:
        network.measure(train_inputs)

    def adapt(
        self, optimizer: optax.GradientTransformation, options: Options, total_steps: int
    ) -> optax.GradientTransformation:
        return schedule(optimizer, options, total_steps)


BACKBONES["tabular"] = TabularBackbone(Tabular)
