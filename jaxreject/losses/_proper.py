"""Proper binary losses, made from their weight functions.

Notation: v is a logit, p = sigmoid(v) and w the weight. A soft label y pays y times the loss of a
positive plus 1 - y times that of a negative.
"""

import contextlib
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike
from scipy import special

from jaxreject import _checks, _meshes, _numerics
from jaxreject._errors import InputError
from jaxreject.losses import _inputs, _quadrature

Weight = Callable[[Array], ArrayLike]


def _ask(weight: Weight, p: Array) -> Array:
    w = jnp.asarray(weight(p), p.dtype)
    _checks.shape("weight(p)", w, p.shape, (), meaning="one value for each probability")
    return jnp.broadcast_to(w, p.shape)


def _is_a_weight(weight: Weight, dtype: DTypeLike) -> Array:
    """Whether it is finite, never negative and somewhere positive. If that is known, it must be."""
    eps = np.finfo(dtype).eps
    p = special.expit(_quadrature.nodes(dtype)).clip(eps, 1 - eps)
    w = _checks.as_array(_ask(weight, jnp.asarray(p)))
    if _checks.is_traced(w):
        return _checks.NON_NEGATIVE.contains(w).all() & w.any()
    if (faults := np.flatnonzero(~_checks.NON_NEGATIVE.contains(w))).size:
        at = faults[np.argmin(np.abs(p[faults] - 0.5))]
        raise InputError(
            f"`weight` must be finite and not negative for every p in (0, 1); at p = {p[at]:.8g} "
            f"it is {w[at]:g}. With a negative weight, a wrong probability would have a lower "
            "loss."
        )
    if not w.any():
        raise InputError("`weight` is 0 at every p that was tried, so the loss would be 0 too.")
    return jnp.asarray(True)


def _end_rates(weight: Weight, dtype: DTypeLike) -> Array:
    """The powers (a, b) for which w goes as `p**(a - 1)` near 0, and `(1 - p)**(b - 1)` near 1."""
    info = np.finfo(dtype)
    near = np.exp2(-np.arange(1, info.nmant + 1, dtype=dtype))  # Here 1 - p is exact.
    density = _ask(weight, jnp.asarray([near, 1 - near])) * (near * (1 - near))[None]
    positive = density > 0
    logs = _quadrature.log_or_minus_infinity(jnp.where(positive, density, 1))
    by_halving = -jnp.diff(logs) / math.log(2)
    # The last halving of the distance to each end after which the density has not underflowed.
    halvings = np.arange(len(near) - 1)[None]
    last = jnp.max(jnp.where(positive[:, :-1] & positive[:, 1:], halvings, 0), 1, keepdims=True)
    rates = jnp.take_along_axis(by_halving, last, axis=1)[:, 0]
    rates = jnp.where(positive[:, -1] | (rates > 0), rates, 0)
    # A rate that is 0 but for rounding, as BCE's, or is still fading, as a logarithm's, would make
    # a loss of moderate size overflow. Such a rate is 0.
    noise, earlier = math.sqrt(info.eps), by_halving[:, len(near) * 2 // 5]
    fading = (rates > -0.15) & (rates < 0) & (earlier < 2 * rates)
    rates -= jax.lax.stop_gradient(jnp.where((jnp.abs(rates) < noise) | fading, rates, 0))
    finite = rates > noise - 1
    if not _checks.is_traced(rates) and not finite.all():
        end = int(np.argmin(finite))
        raise InputError(
            f"`weight` grows as {('p', '(1 - p)')[end]}**{rates[end] - 1:.3g} near p = {end}, so "
            "the loss would be infinite at every logit. The power must be above -2."
        )
    return _numerics.nan_unless(finite, rates)


def proper(
    logits: ArrayLike, labels: ArrayLike, *, weight: Weight, where: ArrayLike | None = None
) -> Array:
    r"""The binary proper loss of a weight function $w$, which sets where errors matter most.

    $$
    \begin{aligned}
    \ell_+ &= \int_p^1 (1 - t) \, w(t) \, dt \\
    \ell_- &= \int_0^p t \, w(t) \, dt
    \end{aligned}
    $$

    Its probability is the sigmoid, $p = \sigma(v)$, and it is strictly proper if $w$ is positive.

    The gradient is the closed form, $(p - y) \, w(p) \, p (1 - p)$, and the value is a quadrature.
    $w$ is evaluated only where $p$ is at least the dtype's `eps` from 0 and 1, which in float32 is
    for logits within 16 of 0. Beyond that range it is extrapolated as a power of $p$ or $1 - p$.

    Args:
        logits: Any shape.
        labels: The same shape: booleans, or numbers in [0, 1].
        weight: An elementwise JAX function `w(p)`, never negative. It may be infinite at 0 and 1,
            with a power above -2. The numbers that it closes over may be traced and differentiated.
        where: The same shape, false for elements that get zero value and gradient.

    Returns:
        The same shape, one loss for each element.

    Examples:
        >>> print(f"{jax.jit(lambda v: proper(v, 1, weight=lambda p: 2.0))(0.0):.4f}")  # (1 - p)**2
        0.2500

    References:
        Buja et al. (2005); Reid and Williamson (2010).
    """
    x = _inputs.binary(logits, labels, where)
    dtype = x.logits.dtype
    # So that a bad weight raises under `jit` too. Inside `shard_map` JAX cannot, and it gives NaN.
    is_manual = jax.sharding.get_abstract_mesh().manual_axes
    with contextlib.nullcontext() if is_manual else jax.ensure_compile_time_eval():
        valid, rates = _is_a_weight(weight, dtype), _end_rates(weight, dtype)

    def log_density(v: Array) -> Array:
        eps, high = jnp.finfo(dtype).eps, v > 0
        p = jnp.clip(_numerics.sigmoid(v), eps, 1 - eps)
        asked = _quadrature.log_or_minus_infinity(_ask(weight, p) * (p * (1 - p)))
        # p was rounded or clipped. The end's power carries w from there to the true p.
        nearer = _numerics.softplus(jnp.where(high, v, -v)) + jnp.log(jnp.where(high, 1 - p, p))
        return asked - jnp.where(high, rates[1], rates[0]) * nearer

    values = _quadrature.proper_loss(x.logits, x.labels, log_density, rates)
    return x._replace(valid=x.valid & valid).finish(values, *rates)


def _beta(logits: Array, labels: Array, a: Array, b: Array) -> Array:
    def log_density(v: Array) -> Array:
        return -a * _numerics.softplus(-v) - b * _numerics.softplus(v)

    return _quadrature.proper_loss(logits, labels, log_density, jnp.stack([a, b]))


def beta(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    a: ArrayLike,
    b: ArrayLike,
    where: ArrayLike | None = None,
) -> Array:
    r"""The beta family of binary proper losses, which is `proper` with this weight function:

    $$
    w(p) = p^{a - 1} (1 - p)^{b - 1}
    $$

    $(a, b) = (0, 0)$ is BCE, $(1, 1)$ is half the squared error, and $(-1/2, -1/2)$ is boosting's
    loss, $\ell_+ = 2 e^{-v / 2}$. Each is strictly proper, and its probability is the sigmoid. It
    is convex in the logit where neither $a$ nor $b$ is above 0.

    Args:
        logits: Any shape.
        labels: The same shape: booleans, or numbers in [0, 1].
        a: Above -1. The higher it is, the less errors at small probabilities matter.
        b: Above -1, and the same for probabilities near 1. If `a` or `b` has a value for each
            label, each label needs its own quadrature, which costs about as much as 20,000 logits.
        where: The same shape, false for elements that get zero value and gradient.

    Returns:
        The same shape, one loss for each element.

    Examples:
        >>> [f"{loss:.5f}" for loss in jax.jit(beta)(jnp.ones(2), jnp.arange(2), a=2, b=3)]
        ['0.02918', '0.00103']

    References:
        Buja et al. (2005).
    """
    x = _inputs.binary(logits, labels, where)
    powers = x.per_label("a", a, _checks.BETA_POWER), x.per_label("b", b, _checks.BETA_POWER)
    if not any(power.ndim for power in powers):
        return x.finish(_beta(x.logits, x.labels, *powers), *powers)

    def by_label(v: Array, y: Array, *given: Array) -> Array:
        columns = (jnp.broadcast_to(power, v.shape[-1:]).astype(v.dtype) for power in given)
        return jax.vmap(_beta, -1, -1)(v, y, *columns)

    given = x.logits, x.labels, jnp.asarray(a), jnp.asarray(b)
    return x.finish(_meshes.auto_sharded(by_label, *given, keep=x.logits.ndim), *powers)
