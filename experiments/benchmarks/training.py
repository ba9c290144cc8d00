"""Training the default CNN and MLP on one device, beside PyTorch, a hand-written step and a floor.

    python -m experiments.benchmarks.training

Both train with AdamW: the CNN with GCE in batches of 128, the MLP with SPA in batches of 64. A data
set that is not found is replaced by random data of its shape.

- PyTorch gets the same weights and must give the same first loss. It runs channels last, with its
  fused AdamW.
- The bare step is the compiled step on batches that are already on the device.
- The floor is a step's matrix multiplications alone, with one for each convolution's patches.
- The hand-written step uses `jax.jit` with donated buffers, on its own copy of the Grain pipeline.
"""

import argparse
import collections
import functools
import itertools
import os
import pathlib
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from scipy import sparse

from experiments.benchmarks import _timing
from jaxreject import _dataset, data, methods, models, training
from jaxreject.cli import keep_freed_memory

COST, LEARNING_RATE = 0.1, 1e-3
FIT, BARE, PEER, FLOOR, BY_HAND = "`fit`", "bare step", "PyTorch", "floor", "by hand"


class Work(NamedTuple):
    name: str
    model: Any
    method: methods.Method
    train: data.Dataset
    batch_size: int

    @property
    def steps(self) -> int:
        return training.steps_per_epoch(len(self.train), self.batch_size)

    def trainer(self) -> training.Trainer:
        """The one that `fit` builds, for one device."""
        return training.Trainer(
            lambda *_: nnx.clone(self.model),
            [training.Trial(self.method)],
            [methods.resolve_goal(self.train, None, self.method)],
            self.train,
            None,
            optimizer=lambda: optax.adamw(LEARNING_RATE),
            devices=training.Devices(jax.devices()[:1]),
            epochs=1,
            batch_size=self.batch_size,
        )

    def batches(self, trainer: training.Trainer) -> Iterator[Any]:
        return itertools.islice(trainer.feed.batches(0, trainer.devices), self.steps)


def cnn_work(folder: pathlib.Path, steps: int) -> Work:
    size, rng = 128 * steps, np.random.default_rng(0)
    if folder.is_dir():
        name, source = "Fashion-MNIST", data.load(folder).train
        images, labels = source.inputs[:size], source.labels[:size]
    else:
        name = "random data shaped like Fashion-MNIST"
        images, labels = rng.integers(256, size=(size, 28, 28, 1)), np.arange(size) % 10
    train = data.Dataset(np.float32((images - images.mean()) / images.std()), labels)
    model = models.CNN((28, 28, 1), 11, rngs=nnx.Rngs(0))
    return Work(f"CNN on {name}", model, methods.gce(cost=COST), train, 128)


def mlp_work(path: pathlib.Path) -> Work:
    if path.is_file():
        name, train = "bibtex", data.load(path).train
    else:
        name, rng = "random data shaped like bibtex", np.random.default_rng(0)
        words = sparse.csr_array(rng.random((4880, 1836)) < 0.037, dtype=np.float32)
        train = data.Dataset(words, rng.random((4880, 159)) < 0.015)
    examples = models.Examples(len(train), train.inputs.shape[1:], sparse=True, rare_positives=True)
    defaults = models.BACKBONES["mlp"].suggest(examples)
    sizes = train.inputs.shape[1], train.num_classes
    model = models.MLP(*sizes, **defaults.options, rngs=nnx.Rngs(0))
    return Work(f"MLP on {name}", model, methods.spa(), train, defaults.batch_size)


def product_shapes(work: Work) -> list[tuple[int, int, int]]:
    """`(m, k, n)` of each product in a step, were each convolution one product with its patches."""
    layers, side = [], work.train.inputs.shape[1]
    for block in getattr(work.model, "blocks", ()):
        *_, inputs, outputs = block.conv.kernel.shape
        layers.append((work.batch_size * side**2, 9 * inputs, outputs))
        side //= 2 if block.pool else 1
    dense = [work.model.dense] if layers else work.model.hidden.layers
    layers += [
        (work.batch_size, *layer.kernel.shape)
        for layer in (*dense, work.model.head)
        if isinstance(layer, nnx.Linear)
    ]
    for_weights = [(k, m, n) for m, k, n in layers]
    for_inputs = [(m, n, k) for m, k, n in layers[1:]]
    return layers + for_weights + for_inputs


def floor_epoch(work: Work) -> Callable[[], Any]:
    """Only the products, on operands that are ready and need no transposing."""
    pairs = [(jnp.ones((m, k)), jnp.ones((k, n))) for m, k, n in product_shapes(work)]
    products = jax.jit(lambda pairs: [a @ b for a, b in pairs])

    def run() -> Any:
        for _ in range(work.steps):
            results = products(pairs)
            if jax.default_backend() == "cpu":  # Or each call gets fresh memory for its results.
                jax.block_until_ready(results)
        return jax.block_until_ready(results)

    return run


def bare_epoch(work: Work) -> Callable[[], Any]:
    """The compiled step, on batches that are on the device already."""
    trainer = work.trainer()
    step, state = trainer.step_on(trainer.devices), trainer.state
    batches = [trainer.devices.replicate(batch) for batch in work.batches(trainer)]

    def run() -> Any:
        nonlocal state
        for batch in batches:
            state, *_ = step(state, batch, None)
        return jax.block_until_ready(state)

    return run


def torch_epoch(work: Work, device: str) -> Callable[[], Any]:
    from experiments.benchmarks import _torch_training as peer

    loss = peer.spa if work.train.multilabel else functools.partial(peer.gce, cost=COST)
    batches = functools.partial(work.batches, work.trainer())
    inputs, labels, *_ = next(batches())
    model = nnx.clone(work.model)
    model.set_attributes(deterministic=True, raise_if_not_found=False)
    ours = nnx.jit(lambda model: work.method.loss(model(inputs), labels).mean())(model)
    tolerance = 1e-5 if device == "cpu" else 1e-2  # A GPU's products are rounded more.
    np.testing.assert_allclose(peer.loss_of(work.model, loss, inputs, labels), ours, tolerance)
    return peer.epoch(work.model, loss, batches, learning_rate=LEARNING_RATE, device=device)


def grain_batches(work: Work) -> Any:
    """A user's pipeline: it shuffles, gathers and densifies on Grain's threads, without end."""
    grain, (inputs, labels) = _dataset._import_grain(), (work.train.inputs, work.train.labels)

    def gather(rows: Any) -> tuple[Any, Any]:
        return inputs[rows].toarray() if sparse.issparse(inputs) else inputs[rows], labels[rows]

    rows = grain.MapDataset.range(len(labels)).shuffle(seed=0).repeat().batch(work.batch_size)
    return rows.map(gather).to_iter_dataset(grain.ReadOptions(1, 4))


def hand_written_epoch(work: Work) -> Callable[[], Any]:
    """As Flax advises for speed: the model is split once, and `jax.jit` reuses the buffers."""
    model = nnx.clone(work.model)
    graph, state = nnx.split(
        (model, nnx.Optimizer(model, optax.adamw(LEARNING_RATE), wrt=nnx.Param))
    )
    state, batches = jax.tree.map(jnp.copy, state), iter(grain_batches(work))

    @functools.partial(jax.jit, donate_argnums=0)
    def step(state: Any, inputs: Any, labels: Any) -> tuple[Any, Any]:
        model, optimizer = nnx.merge(graph, state)
        loss, grads = nnx.value_and_grad(lambda m: work.method.loss(m(inputs), labels).mean())(
            model
        )
        optimizer.update(model, grads)
        return nnx.state((model, optimizer)), loss

    def run() -> Any:
        nonlocal state
        for batch in itertools.islice(batches, work.steps):
            state, loss = step(state, *batch)
        return jax.block_until_ready(loss)

    return run


def small_work() -> Work:
    """So short a step that the host's share shows."""
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(64 * 200, 20)).astype(np.float32)
    train = data.Dataset(inputs, inputs[:, :3].argmax(1))
    model = models.MLP(20, 4, widths=(64, 64), rngs=nnx.Rngs(0))
    return Work("MLP of 64 by 64 units", model, methods.gce(cost=COST), train, 64)


def beside_a_hand_written_step(works: Sequence[Work], rounds: int) -> None:
    rows = []
    for work in works:
        others, given = {BY_HAND: hand_written_epoch(work)}, grain_batches(work)
        seconds = in_turns(work, others, rounds, train=given, steps_per_epoch=work.steps)
        times = (f"{1e3 * seconds[name] / work.steps:.2f}" for name in (FIT, BY_HAND))
        rows.append([work.name, *times, f"{seconds[FIT] / seconds[BY_HAND]:.2f}x"])
    _timing.print_table(["a step from Grain, in ms", FIT, BY_HAND, "`fit`'s time over it"], rows)


def epoch_seconds(work: Work, rounds: int) -> dict[str, float]:
    device = _timing.torch_device()
    others = {PEER: torch_epoch(work, device)} if device else {}
    others |= {FLOOR: floor_epoch(work), BARE: bare_epoch(work)}
    return in_turns(work, others, rounds, train=work.train)


def in_turns(
    work: Work, others: dict[str, Callable[[], Any]], rounds: int, **examples: Any
) -> dict[str, float]:
    """Median times. The others take their turns between `fit`'s epochs; the first one compiles."""
    marks = [time.perf_counter()]

    def take_turns(progress: training.Progress) -> None:
        if progress.step % work.steps == 0:
            marks.append(time.perf_counter())
            for run in others.values():
                run()
                marks.append(time.perf_counter())

    training.fit(
        nnx.clone(work.model),
        work.method,
        **examples,
        optimizer=optax.adamw(LEARNING_RATE),
        epochs=rounds + 1,
        batch_size=work.batch_size,
        devices=jax.devices()[:1],
        on_progress=take_turns,
    )
    times = collections.defaultdict(list)
    for name, seconds in zip(itertools.cycle([FIT, *others]), np.diff(marks)):
        times[name].append(seconds)
    return {name: statistics.median(values[1:]) for name, values in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    bibtex = pathlib.Path(os.environ.get("JAXREJECT_TEST_DATA", "."), "bibtex/bibtex-train.arff")
    parser.add_argument("--fashion-mnist", default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--bibtex", default=bibtex)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--cnn-steps", type=int, default=16, help="The steps of one turn.")
    parser.add_argument("--default-allocator", action="store_true", help="Leave glibc untuned.")
    options = parser.parse_args()
    if not options.default_allocator:
        keep_freed_memory()
    works = (
        cnn_work(pathlib.Path(options.fashion_mnist), options.cnn_steps),
        mlp_work(pathlib.Path(options.bibtex)),
    )
    cnn, mlp = (epoch_seconds(work, options.rounds) for work in works)

    def milliseconds(seconds: dict[str, float], steps: int) -> list[str]:
        names = (FIT, BARE, PEER, FLOOR)
        return [f"{1e3 * seconds[n] / steps:.1f}" if n in seconds else "not run" for n in names]

    def over_fit(seconds: dict[str, float], name: str) -> str:
        return f"{seconds[name] / seconds[FIT]:.2f}x" if name in seconds else "not run"

    print(_timing.describe_machine(["jax", "flax", *["torch"] * (PEER in cnn)]))
    _timing.print_table(
        ["work, in ms", FIT, BARE, PEER, FLOOR],
        [
            [f"a step of the {works[0].name}", *milliseconds(cnn, works[0].steps)],
            [f"an epoch of the {works[1].name}", *milliseconds(mlp, 1)],
        ],
    )
    _timing.print_table(
        ["`fit`", "CNN", "MLP"],
        [
            ["speed over PyTorch's", over_fit(cnn, PEER), over_fit(mlp, PEER)],
            ["speed over the bare step's", over_fit(cnn, BARE), over_fit(mlp, BARE)],
            ["time over the floor", *(f"{s[FIT] / s[FLOOR]:.2f}x" for s in (cnn, mlp))],
        ],
    )
    beside_a_hand_written_step([*works, small_work()], options.rounds)


if __name__ == "__main__":
    main()
