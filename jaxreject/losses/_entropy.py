"""A proper multi-class loss from its entropy.

Notation: H is the entropy, q the softmax, w the labels' weights and W their sum. A class's depth is
-log q. The loss is H's tangent plane at q, read at w, and its slopes by q are H's Hessian times
`w - W q`.

H is a user's formula, which breaks down near the simplex's boundary. So it is asked at a point
whose deep classes are raised to its reach, and each such class's slope goes on from there as an
exponential of its depth. Values need one derivative less than slopes do, and so reach further.
"""

import contextlib
import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxreject import _checks, _meshes, _numerics, _softmax
from jaxreject._errors import InputError
from jaxreject._numerics import Pair
from jaxreject.losses import _inputs
from jaxreject.losses._fast_gradient import with_own_gradient
from jaxreject.losses._quadrature import exp_times
from jaxreject.losses._soft_labels import takes_weights

Entropy = Callable[[Array], ArrayLike]

_STEP = 2  # In depth: the margin by which a reach is tried, and over which a rate is measured.


def _ask(entropy: Entropy, q: Array) -> Array:
    value = jnp.asarray(entropy(q), q.dtype)
    _checks.shape("entropy(q)", value, (), meaning="one number for a vector of probabilities")
    return value


def _is_concave(entropy: Entropy, size: int, dtype: DTypeLike) -> Array:
    """Whether it is finite and above its chords, at a few points. If that is known, it must be."""
    ends = np.random.default_rng(0).dirichlet(np.full(size, 2), (2, 8))
    points = jnp.asarray(np.concatenate([*ends, ends.mean(axis=0)]), dtype)
    values = _checks.as_array(jax.vmap(functools.partial(_ask, entropy))(points)).reshape(3, -1)
    with np.errstate(invalid="ignore"):
        holds = values[2] >= (values[0] + values[1]) / 2 - 1e-5 * abs(values).max()
    if not _checks.is_traced(holds) and not holds.all():
        raise InputError(
            "`entropy` must be finite and concave where all probabilities are positive, or a wrong "
            "probability would have a lower loss. If yours is convex, as `sum(q * log(q))` is, "
            "negate it."
        )
    return jnp.asarray(holds.all())


def _on_rows(function: Callable[[Array], Pair], q: Array) -> Pair:
    for _ in q.shape[:-1]:
        function = jax.vmap(function)
    return function(q)


def _plane(entropy: Entropy, q: Array) -> Pair:
    """H and its gradient."""
    return _on_rows(jax.value_and_grad(functools.partial(_ask, entropy)), q)


def _raised(depths: Array, reach: Array) -> Array:
    # Not a bare `exp`: XLA would cancel it against a `log` in H, which then sees another q.
    return _softmax.softmax(-jnp.minimum(depths, reach))


def _near_vertices(entropy: Entropy, size: int, reach: Array) -> tuple[Array, Array]:
    """With the first class sure, or the last: whether H's plane is finite, and each class's pull.

    A class's pull is the size of the loss's slope by its depth, where it is the label.
    """
    is_deep = np.arange(size) != np.array([[0], [size - 1]])
    q = _raised(jnp.where(is_deep, reach, 0), reach)
    plane = functools.partial(_plane, entropy)
    (value, gradient), (_, bends) = jax.jvp(plane, (q,), (is_deep.astype(q.dtype),))
    return jnp.isfinite(value).all() & jnp.isfinite(gradient).all(), -q * bends


def _continuation(entropy: Entropy, size: int, dtype: DTypeLike) -> tuple[Array, Array, Array]:
    """The reach of values, that of slopes, and for each class the power of q that its pull has."""
    info, probe = np.finfo(dtype), functools.partial(_near_vertices, entropy, size)
    underflow, rounding = -math.log(info.tiny), -math.log(info.eps) * 0.7
    # For values; for a Hessian, which may hold 1 / q**2; for `1 - q`; and for `1 - cumsum(q)`.
    reaches = [underflow - 5, underflow * 0.3, rounding + math.log(size - 1), rounding]
    tried = jnp.asarray(reaches, dtype)
    has_plane, pulls = jax.vmap(probe)(tried + _STEP)
    has_slopes = has_plane & jnp.isfinite(pulls).all(axis=(1, 2))
    reach = jnp.select([has_slopes[1], has_slopes[2]], [tried[1], tried[2]], tried[3])
    furthest = jnp.where(has_plane[0] & has_slopes[1], tried[0], reach)

    # Asked anew, or the failed tries would put NaN into the gradient by H's own parameters.
    pulls = jax.vmap(probe)(jnp.stack([reach, reach + _STEP]))[1]
    pulls = jnp.where(np.arange(size)[None] == 0, pulls[:, 1], pulls[:, 0])
    logs = jnp.log(jnp.where(pulls > 0, pulls, 1))
    rates = jnp.where((pulls > 0).all(axis=0), (logs[0] - logs[1]) / _STEP, 1)
    # A rate that is 0 but for rounding, as Shannon's, would make the slope vanish or overflow.
    noise = jnp.where(has_slopes[1], info.eps**0.5, info.eps**0.25)
    rates -= jax.lax.stop_gradient(jnp.where(jnp.abs(rates) < noise, rates, 0))
    return furthest, reach, rates


def _value_and_slopes(entropy: Entropy, logits: Array, weights: Array) -> Pair:
    furthest, reach, rates = _continuation(entropy, logits.shape[-1], logits.dtype)
    rates = jnp.broadcast_to(rates, logits.shape)
    depths, total = _softmax.neg_log_softmax(logits), weights.sum(axis=-1, keepdims=True)
    is_top = _softmax.one_hot(jnp.argmax(logits, axis=-1), logits)
    is_deep = ~is_top & (depths > reach)

    def of_others(x: Array) -> Array:
        return jnp.where(is_top, 0, x).sum(axis=-1, keepdims=True)

    # The plane touches H at q as it was rounded, so that rounding is an error of second order.
    q = _raised(depths, furthest)
    height, gradient = _plane(entropy, q)
    to_label = jnp.where(is_top, total * (1 - q) - of_others(weights), weights - total * q)
    value = total[..., 0] * height + jnp.sum(gradient * to_label, axis=-1)

    # The top class's entries come from the others', which keep their digits.
    q = _raised(depths, reach)
    _, hessian_times = jax.linearize(lambda q: _plane(entropy, q)[1], q)
    bends = hessian_times(jnp.where(is_top, -of_others(weights - total * q), weights - total * q))
    slopes = q * (bends - jnp.sum(q * bends, axis=-1, keepdims=True))
    own = weights * jnp.minimum(q * hessian_times(is_deep.astype(q.dtype)), 0)

    # A deep class's slope has its pull as a label, which may grow, and a part that fades.
    largest = jnp.finfo(q.dtype).max
    beyond = jnp.where(is_deep, jnp.minimum(depths - reach, largest), 0)
    unasked = jnp.where(depths > furthest, depths - furthest, 0)
    continued, terms = jnp.zeros_like(slopes), []
    for part, rate in ((own, rates), (slopes - own, jnp.clip(1 + rates, 0, 1))):
        continued += _numerics.weighted(part, exp_times(-rate * beyond))
        growth = jnp.where(rate < 0, -rate, 0)
        span = _numerics.saturate(unasked, rate + 2 * growth)
        power = growth * jnp.minimum(unasked, largest) - rate * (furthest - reach)
        terms.append(_numerics.weighted(-part, exp_times(jnp.where(span > 0, power, 0), span)))
    rise = (jnp.maximum(terms[0], 0) + jnp.maximum(terms[1], 0)).sum(axis=-1)
    fall = (jnp.minimum(terms[0], 0) + jnp.minimum(terms[1], 0)).sum(axis=-1)
    value += rise + jnp.where(jnp.isinf(rise), 0, fall)

    # The others' probabilities rise as a deep class's falls.
    gained = jnp.where(is_deep, continued - slopes, 0).sum(axis=-1, keepdims=True)
    slopes = jnp.where(is_deep, continued, slopes - q * gained)
    return value, jnp.where(
        is_top, -jnp.where(jnp.isinf(gained), gained, of_others(slopes)), slopes
    )


@takes_weights
def proper_multiclass(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    entropy: Entropy,
    label_smoothing: ArrayLike = 0.0,
    where: ArrayLike | None = None,
) -> Array:
    r"""The proper loss of a generalised entropy $H$. With $q = \operatorname{softmax}(u)$:

    $$
    L(u, y) = H(q) + \partial_y H(q) - \sum_k q_k \, \partial_k H(q)
    $$

    Its probability is the softmax, and it is strictly proper if $H$ is strictly concave. Shannon's
    entropy gives `cross_entropy`, and $1 - |q|^2$ gives `brier`. `verify.recover_entropy` is the
    inverse of this construction.

    $H$ is never evaluated at a probability of 0 or 1, so it needs no guard for them. In float32 it
    is evaluated down to $e^{-82}$ for the value, and to $e^{-26}$ for the gradient. If it fails
    there, as a formula with $\log(1 - q)$ does, both limits become about $e^{-11} / K$. Below the
    limit, each class's slope is extrapolated as a power of its probability. That is exact for
    Shannon's entropy and other sums of powers, and keeps a gradient on a label however improbable
    it is. For other entropies, such as the geometric mean, it is an approximation.

    Outside `jit`, each call is compiled anew.

    Args:
        logits: `[..., K]`. A logit of `-inf` removes its class.
        labels: `[...]`, integers in [0, K); or `[..., K]`, non-negative weights.
        entropy: A concave JAX function from one vector `[K]` of probabilities to a number. The
            numbers that it closes over may be traced and differentiated. As the base of
            `rejection_surrogate`, it gets K + 1 probabilities.
        label_smoothing: In [0, 1], the share of the label that is spread evenly over the classes.
        where: `[...]`, false for examples that get zero value and gradient.

    Returns:
        `[...]`, one loss for each example.

    Examples:
        >>> def spherical(q):
        ...     return 1 - jnp.linalg.norm(q)
        >>> print(f"{proper_multiclass([2.0, 0.0, -1.0], 1, entropy=spherical):.4f}")
        0.8661

    References:
        Savage (1971).
    """
    x = _inputs.multiclass(logits, labels, where).smoothed(label_smoothing)
    u = x.logits
    # So that a bad entropy raises under `jit` too. Inside `shard_map` JAX cannot, and it gives NaN.
    is_manual = jax.sharding.get_abstract_mesh().manual_axes
    with contextlib.nullcontext() if is_manual else jax.ensure_compile_time_eval():
        valid = _is_concave(entropy, u.shape[-1], u.dtype)

    def loss(*given: Array) -> Array:
        # What the entropy closes over becomes an argument, and so gets its gradient.
        both, hoisted = jax.closure_convert(functools.partial(_value_and_slopes, entropy), *given)
        return with_own_gradient(both)(*given, *hoisted)

    weights = x.labels if x.is_soft else _softmax.one_hot(x.labels, u).astype(u.dtype)
    values = _meshes.auto_sharded(loss, u, weights, keep=u.ndim - 1)
    return x._replace(valid=x.valid & valid).finish(values)
