"""The bytes that each summed loss and its gradient move on an H100, beside optax's.

    JAX_PLATFORMS=cpu python -m experiments.benchmarks.compiled_losses

The programs are compiled and not run. Traffic is the bytes that their kernels read and write, over
those of the arguments and results. Temporaries are a multiple of the logits. At a large prime
number of outputs, XLA gives the sum of any elementwise loss a pass of its own, and so more traffic.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from experiments.benchmarks import _h100, _timing
from jaxreject import losses

ROWS = 4096
SHAPES = ((1001, "float32"), (32769, "bfloat16"))


class Case(NamedTuple):
    """`loss(logits, labels)`, where `extra` outputs follow the classes."""

    loss: Callable[..., jax.Array]
    labels: str = "integer"
    extra: int = 0
    has_experts: bool = False

    def value_and_gradient(self, logits: Any, labels: Any, keywords: dict[str, Any]) -> Any:
        return jax.value_and_grad(lambda u: self.loss(u, labels, **keywords).sum())(logits)

    def compiled(
        self, outputs: int, dtype: Any, mesh: Mesh | None = None, *, masked: bool = False
    ) -> _h100.Program:
        """On one card, or with rows and outputs sharded over the two axes of `mesh`."""

        def array(kind: Any, *width: int) -> jax.ShapeDtypeStruct:
            axes = mesh and PartitionSpec(*mesh.axis_names[: 1 + (width == (outputs,))])
            return _h100.array((ROWS, *width), kind, mesh and NamedSharding(mesh, axes))

        labels = {
            "integer": array(jnp.int32),
            "soft": array(jnp.float32, outputs - self.extra),
            "binary": array(jnp.bool_, outputs),
        }[self.labels]
        keywords = {"experts": array(jnp.int32, self.extra)} if self.has_experts else {}
        if masked:
            keywords["where"] = labels if self.labels == "binary" else array(jnp.bool_)
        return _h100.compiled(self.value_and_gradient, array(dtype, outputs), labels, keywords)


def _ours(name: str, labels: str = "integer", extra: int = 0, **keywords: Any) -> dict[str, Case]:
    loss = functools.partial(getattr(losses, name), **keywords)
    return {name: Case(loss, labels, extra, has_experts=name.endswith("_deferral"))}


def _in_float32(loss: Callable[..., jax.Array], labels: str) -> Case:
    """Ours compute in float32 too."""
    return Case(lambda logits, y: loss(logits.astype(jnp.float32), y), labels)


INTEGER = {
    **_ours("cross_entropy"),
    **_ours("generalized_cross_entropy"),
    **_ours("softmax_focal"),
    **_ours("brier"),
    **_ours("tied_surrogate", cost=0.1),
    **_ours("rejection_surrogate", extra=1, cost=0.1),
    **_ours("deep_gamblers", extra=1, payoff=2.0),
    **_ours("softmax_deferral", extra=1),
    **_ours("asymmetric_softmax_deferral", extra=1),
    **_ours("realizable_deferral", extra=1),
}
SOFT = {f"{name}, soft labels": case._replace(labels="soft") for name, case in INTEGER.items()}
SOFT |= _ours("action_surrogate", "soft")
BINARY = {
    **_ours("binary_cross_entropy", "binary"),
    **_ours("spa", "binary"),
    **_ours("asymmetric", "binary"),
    **_ours("binary_focal", "binary"),
    **_ours("beta", "binary", a=0.3, b=-0.4),
    **_ours("proper", "binary", weight=jax.lax.rsqrt),
}
OPTAX = {
    "optax cross entropy": _in_float32(optax.softmax_cross_entropy_with_integer_labels, "integer"),
    "optax cross entropy, soft labels": _in_float32(optax.softmax_cross_entropy, "soft"),
    "optax BCE": _in_float32(optax.sigmoid_binary_cross_entropy, "binary"),
    "optax focal": _in_float32(optax.sigmoid_focal_loss, "binary"),
}


def figures(case: Case, outputs: int, dtype: Any, **options: Any) -> tuple[float, float]:
    """The traffic, and the temporaries."""
    program = case.compiled(outputs, dtype, **options)
    return program.traffic, program.temporary_bytes / (ROWS * outputs * jnp.dtype(dtype).itemsize)


def main() -> None:
    _h100.devices()
    print(f"Compiled for an H100 with jax {jax.__version__}, and not run. There are {ROWS:,} rows.")
    header = [title for size, dtype in SHAPES for title in (f"{size:,}, {dtype}", "temporaries")]
    _timing.print_table(
        ["loss", *header],
        (
            [name, *(f"{figure:.2f}" for shape in SHAPES for figure in figures(case, *shape))]
            for name, case in (INTEGER | SOFT | BINARY | OPTAX).items()
        ),
    )


if __name__ == "__main__":
    main()
