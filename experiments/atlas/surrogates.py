"""The surrogates, each written from its formula. None uses `jaxreject.losses`.

Notation: u is `[N, outputs]`, and y is `[N]` classes or `[N, L]` labels of 0 and 1.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn import log_softmax, sigmoid, softmax

from jaxreject import problems
from jaxreject.decisions import REJECT
from jaxreject.problems import Problem

Function = Callable[..., Array]


class Claim(NamedTuple):
    """What a paper says of a surrogate. `read_in` is empty if the paper could not be read."""

    consistent: bool
    paper: str
    read_in: str = ""


class Entry(NamedTuple):
    """A surrogate on a problem. `disagrees` if the right verdict here is not the claim."""

    name: str
    formula: str
    loss: Function
    problem: Problem
    claim: Claim
    decoder: str = ""
    disagrees: bool = False

    @property
    def is_consistent(self) -> bool:
        return self.claim.consistent != self.disagrees


def hinge(z: Array) -> Array:
    return jnp.maximum(1 - z, 0)


def logistic(z: Array) -> Array:
    return jax.nn.softplus(-z)


def exponential(z: Array) -> Array:
    return jnp.exp(-z)


def is_own(u: Array, y: Array) -> Array:
    return jnp.arange(u.shape[1]) == y[:, None]


def own(u: Array, y: Array) -> Array:
    return jnp.where(is_own(u, y), u, 0).sum(axis=1)


def others(u: Array, y: Array) -> Array:
    return jnp.where(is_own(u, y), 0, u).sum(axis=1)


def rivals(u: Array, y: Array) -> Array:
    """The other classes' scores, largest first."""
    return -jnp.sort(jnp.where(is_own(u, y), jnp.inf, -u))[:, :-1]


def centred(u: Array) -> Array:
    return u - u.mean(axis=1, keepdims=True)


def cross_entropy(u: Array, y: Array) -> Array:
    return -own(log_softmax(u), y)


def gce(u: Array, y: Array) -> Array:
    return -jnp.expm1(-0.7 * cross_entropy(u, y)) / 0.7


def crammer_singer(u: Array, y: Array) -> Array:
    return hinge(own(u, y) - rivals(u, y)[:, 0])


def pairwise(phi: Function) -> Function:
    return lambda u, y: others(phi(own(u, y)[:, None] - u), y)


def one_vs_all(phi: Function) -> Function:
    return lambda u, y: own(phi(u), y) + others(phi(-u), y)


def constrained(phi: Function) -> Function:
    return lambda u, y: others(phi(-centred(u)), y)


def by_label(phi: Function) -> Function:
    return lambda u, y: phi((2 * y - 1) * u).sum(axis=1)


def structured_hinge(table: np.ndarray) -> Function:
    return lambda u, y: (jnp.asarray(table)[y] + u).max(axis=1) - own(u, y)


def by_argmax(problem: Problem) -> Problem:
    """The same table, for a loss with an output for each action and the row as its label."""
    return Problem(
        problem.table, actions=problem.actions, outcomes=problem.outcomes, name=problem.name
    )


def classification() -> list[Entry]:
    problem = problems.classification(3)
    cao, liu, zhang = "Cao et al. (2022)", "Liu (2007)", "Zhang (2004)"

    def entry(name: str, formula: str, loss: Function, claim: Claim) -> Entry:
        return Entry(name, formula, loss, problem, claim)

    return [
        entry("cross entropy", r"-\log s_y", cross_entropy, Claim(True, cao, "Section 1")),
        entry("mean absolute error", "1 - s_y",
              lambda u, y: 1 - own(softmax(u), y), Claim(True, cao, "Theorem 5")),
        entry("GCE", "(1 - s_y^{0.7}) / 0.7", gce, Claim(True, cao, "Theorem 5")),
        entry("focal", r"-(1 - s_y)^2 \log s_y",
              lambda u, y: others(softmax(u), y) ** 2 * cross_entropy(u, y),
              Claim(True, "Charoenphakdee et al. (2021b)", "the abstract")),
        entry("naive hinge", r"h(\bar u_y)",
              lambda u, y: hinge(own(centred(u), y)), Claim(False, liu, "Lemma 1")),
        entry("Lee, Lin and Wahba's hinge", r"\sum_{j \ne y} h(-\bar u_j)",
              constrained(hinge), Claim(True, liu, "Lemma 2")),
        entry("Weston and Watkins' hinge", r"\sum_{j \ne y} h(u_y - u_j)",
              pairwise(hinge), Claim(False, liu, "Lemma 3")),
        entry("Crammer and Singer's hinge", r"h(u_y - \max_{j \ne y} u_j)",
              crammer_singer, Claim(False, liu, "Lemma 4")),
        entry("truncated hinge", r"\min(h(u_y - \max_{j \ne y} u_j), 1.25)",
              lambda u, y: jnp.minimum(crammer_singer(u, y), 1.25), Claim(True, liu, "Lemma 7")),
        entry("pairwise exponential", r"\sum_{j \ne y} e^{u_j - u_y}",
              pairwise(exponential), Claim(True, zhang)),
        entry("one-vs-all logistic", r"l(u_y) + \sum_{j \ne y} l(-u_j)",
              one_vs_all(logistic), Claim(True, zhang)),
        entry("one-vs-all hinge", r"h(u_y) + \sum_{j \ne y} h(-u_j)",
              one_vs_all(hinge), Claim(False, "Lee et al. (2004)")),
    ]  # fmt: skip


def rejection() -> list[Entry]:
    c, cao, ramaswamy = 0.2, "Cao et al. (2022)", "Ramaswamy et al. (2018)"
    plain, bits = problems.rejection(3, cost=c), np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]])

    def read(classes: int, outputs: int, answer: Function, sure: Function, cost: float) -> Problem:
        def decode(u: Array) -> Array:
            return jnp.where(sure(u), answer(u), REJECT)

        return problems.rejection(classes, cost=cost, decode=decode, num_outputs=outputs)

    def top(u: Array) -> Array:
        return u[:, :3].argmax(axis=1)

    def sign(u: Array) -> Array:
        return (u[:, 0] > 0).astype(int)

    def margin(u: Array, y: Array) -> Array:
        return (2 * y - 1) * u[:, 0]

    def augmented(base: Function) -> Function:
        return lambda u, y: base(u, y) + (1 - c) * base(u, jnp.full_like(y, 3))

    return [
        Entry("augmented GCE", r"\Phi(u, y) + (1 - c) \Phi(u, K)", augmented(gce), plain,
              Claim(True, cao, "Theorems 4 and 5")),
        Entry("augmented pairwise sigmoid", r"\Phi(u, y) = \sum_{j \ne y} \sigma(u_j - u_y)",
              augmented(pairwise(lambda z: sigmoid(-z))), plain,
              Claim(True, cao, "Theorem 4 and Section 6")),
        Entry("augmented Crammer-Singer", r"\Phi(u, y) = h(u_y - \max_{j \ne y} u_j)",
              augmented(crammer_singer), plain, Claim(False, cao, "Theorem 4")),
        Entry("cross entropy", r"-\log s_y", cross_entropy,
              read(3, 3, top, lambda u: softmax(u).max(axis=1) > 1 - c, c),
              Claim(True, "Ni et al. (2019)", "the abstract"),
              r"accepts if $\max s > 1 - c$"),
        Entry("cost-sensitive sigmoid", r"c \sigma(-u_y) + (1 - c) \sum_{j \ne y} \sigma(u_j)",
              lambda u, y: c * own(sigmoid(-u), y) + (1 - c) * others(sigmoid(u), y),
              read(3, 3, top, lambda u: (u > 0).sum(axis=1) == 1, c),
              Claim(True, "Charoenphakdee et al. (2021a)", "the abstract"),
              "accepts if one score is positive"),
        Entry("Crammer and Singer's hinge", r"h(u_y - \max_{j \ne y} u_j)", crammer_singer,
              read(3, 3, top, lambda u: u.max(axis=1) - jnp.sort(u)[:, -2] > 0.5, 0.5),
              Claim(True, ramaswamy, "the preprint's abstract"),
              "accepts if the top two differ by over 1/2"),
        Entry("one-vs-all hinge", r"h(u_y) + \sum_{j \ne y} h(-u_j)", one_vs_all(hinge),
              read(3, 3, top, lambda u: u.max(axis=1) > 0, 0.5),
              Claim(True, ramaswamy, "the preprint's abstract"), r"accepts if $\max u > 0$"),
        Entry("binary encoded predictions", r"h(\min_j B_{y j} u_j)",
              lambda u, y: hinge((jnp.asarray(bits)[y] * u).min(axis=1)),
              read(4, 2, lambda u: (u @ bits.T).argmax(axis=1),
                   lambda u: abs(u).min(axis=1) > 0.5, 0.5),
              Claim(True, ramaswamy, "the preprint's abstract"),
              r"$B_y$ is the class's two bits as signs; accepts if each $\lvert u_j \rvert > 1/2$"),
        Entry("generalised hinge", r"\max(h(t u), 1 - t u (1 - c) / c)",
              lambda u, y: jnp.maximum(hinge(margin(u, y)), 1 - margin(u, y) * (1 - c) / c),
              read(2, 1, sign, lambda u: abs(u[:, 0]) > 0.5, c),
              Claim(True, "Bartlett and Wegkamp (2008)"), r"accepts if $\lvert u \rvert > 1/2$"),
        Entry("exponential", "e^{-t u}", lambda u, y: exponential(margin(u, y)),
              read(2, 1, sign, lambda u: abs(u[:, 0]) > np.log((1 - c) / c) / 2, c),
              Claim(True, "Yuan and Wegkamp (2010)"),
              r"accepts if $2 \lvert u \rvert > \log((1 - c) / c)$"),
        Entry("classifier and rejector", "e^{r - t u} + c e^{-4 r}",
              lambda u, y: jnp.exp(u[:, 1] - margin(u, y)) + c * jnp.exp(-4 * u[:, 1]),
              read(2, 2, sign, lambda u: u[:, 1] > 0, c),
              Claim(True, "Cortes et al. (2016)"), "accepts if the last output $r$ is positive"),
        Entry("multi-class classifier and rejector",
              r"\sum_{j \ne y} e^{r + u_j - u_y} + c e^{-4 r}",
              lambda u, y: jnp.exp(u[:, 3]) * pairwise(exponential)(u[:, :3], y)
              + c * jnp.exp(-4 * u[:, 3]),
              read(3, 4, top, lambda u: u[:, 3] > 0, c), Claim(False, "Ni et al. (2019)"),
              "accepts if the last output $r$ is positive"),
    ]  # fmt: skip


def realizable(u: Array, y: Array, experts: Array) -> Array:
    right = is_own(u, y).at[:, -1].set(experts[:, 0] == y)
    return -jax.nn.logsumexp(log_softmax(u), axis=1, where=right)


def deferral() -> list[Entry]:
    one, two = problems.deferral(2), problems.deferral(2, num_experts=2)
    verma, mao = "Verma and Nalisnick (2022)", "Mao et al. (2024a)"
    mozannar = "Mozannar and Sontag (2020)"
    fixed = Problem(
        [[0, 1, 1, 0], [1, 0, 1, 1], [1, 1, 0, 1]],
        experts=[[0]] * 3,
        actions=["class 0", "class 1", "class 2", "deferral"],
        name="deferral to an expert who answers class 0, on 3 classes",
    )

    def targets(y: Array, experts: Array) -> Array:
        return jnp.column_stack([y[:, None] == jnp.arange(2), experts == y[:, None]]).astype(float)

    def soft(u: Array, y: Array, experts: Array) -> Array:
        return -(targets(y, experts) * log_softmax(u)).sum(axis=1)

    def each(u: Array, y: Array, experts: Array) -> Array:
        return by_label(logistic)(u, targets(y, experts))

    def asymmetric(u: Array, y: Array, experts: Array) -> Array:
        odds = u[:, 2:] - u[:, :2].min(axis=1, keepdims=True)
        return cross_entropy(u[:, :2], y) + by_label(logistic)(odds, experts == y[:, None])

    def reweighted(u: Array, y: Array, experts: Array) -> Array:
        return soft(u, y, experts) - (experts[:, 0] == y) * cross_entropy(u, y) / 2

    def mixture(u: Array, y: Array, experts: Array) -> Array:
        asks = sigmoid(u[:, 2])
        return (1 - asks) * cross_entropy(u[:, :2], y) + asks * (experts[:, 0] != y)

    gated = problems.deferral(2, decode=lambda u: jnp.where(u[:, 2] > 0, 2, u[:, :2].argmax(1)))
    return [
        Entry("softmax", r"-\log s_y - e \log s_D", soft, one,
              Claim(True, mozannar, f"the abstract of {verma}")),
        Entry("reweighted softmax", r"-(1 - e / 2) \log s_y - e \log s_D", reweighted, one,
              Claim(False, mozannar)),
        Entry("mixture of experts", r"-\sigma(-u_D) \log p_y + \sigma(u_D) (1 - e)", mixture, gated,
              Claim(False, mozannar), "defers if $u_D > 0$"),
        Entry("one-vs-all", r"l(u_y) + \sum_{j \ne y} l(-u_j) + l((2 e - 1) u_D)", each, one,
              Claim(True, verma, "the abstract")),
        Entry("asymmetric softmax", r"-\log p_y + l((2 e - 1) (u_D - \min_j u_j))", asymmetric, one,
              Claim(True, "Cao et al. (2023)", "the abstract")),
        Entry("softmax for two experts", r"-\log s_y - \sum_D e_D \log s_D", soft, two,
              Claim(True, "Verma et al. (2023)", "the abstract")),
        Entry("one-vs-all for two experts",
              r"l(u_y) + \sum_{j \ne y} l(-u_j) + \sum_D l((2 e_D - 1) u_D)", each, two,
              Claim(True, "Verma et al. (2023)", "the abstract")),
        Entry("realizable", r"-\log(s_y + e s_D)", realizable, one,
              Claim(True, mao, "the abstract"), disagrees=True),
        Entry("realizable, with a deterministic expert", r"-\log(s_y + e s_D)", realizable, fixed,
              Claim(True, mao, "the abstract"), disagrees=True),
        Entry("realizable absolute error", "1 - s_y - e s_D",
              lambda u, y, experts: 1 - (targets(y, experts) * softmax(u)).sum(axis=1), one,
              Claim(True, mao)),
    ]  # fmt: skip


def top_k() -> list[Entry]:
    problem, sizes = problems.top_k(4, k=2), np.arange(1, 5)
    yang, mao = "Yang and Koyejo (2020)", "Mao et al. (2024b)"

    def entry(name: str, formula: str, loss: Function, claim: Claim) -> Entry:
        return Entry(name, formula, loss, problem, claim)

    def polyhedral(u: Array, y: Array) -> Array:
        means = -jnp.sort(-u).cumsum(axis=1) / sizes[None]
        return (means + np.maximum(1 - 2 / sizes, 0)[None]).max(axis=1) - own(u, y)

    return [
        entry("cross entropy", r"-\log s_y", cross_entropy, Claim(True, mao, "the abstract")),
        entry("constrained exponential", r"\sum_{j \ne y} e^{\bar u_j}",
              constrained(exponential), Claim(True, mao, "the abstract")),
        entry("squared error, a Bregman divergence", r"\sum_j (u_j - [j = y])^2",
              lambda u, y: ((u - is_own(u, y)) ** 2).sum(axis=1),
              Claim(True, yang, "the abstract")),
        entry("hinge on the kth rival", "h(u_y - v_k)",
              lambda u, y: hinge(own(u, y) - rivals(u, y)[:, 1]),
              Claim(False, yang, "the abstract")),
        entry("hinge on the top rivals' mean", r"h(u_y - \sum_{j \le k} v_j / k)",
              lambda u, y: hinge(own(u, y) - rivals(u, y)[:, :2].mean(axis=1)),
              Claim(False, yang, "the abstract")),
        entry("mean hinge on the top rivals", r"\sum_{j \le k} h(u_y - v_j) / k",
              lambda u, y: hinge(own(u, y)[:, None] - rivals(u, y)[:, :2]).mean(axis=1),
              Claim(False, yang, "the abstract")),
        entry("Yang and Koyejo's hinge", "h(u_y - u_{[k + 1]})",
              lambda u, y: hinge(own(u, y) - jnp.sort(u)[:, -3]),
              Claim(True, yang, "the abstract")),
        entry("polyhedral", r"\max_m (\sum_{j \le m} u_{[j]} + \max(m - k, 0)) / m - u_y",
              polyhedral, Claim(True, "Thilagar et al. (2022)", "the abstract")),
    ]  # fmt: skip


def ordinal() -> list[Entry]:
    paper = "Pedregosa et al. (2017)"

    def counted(thresholds: Function, outputs: int = 3) -> Problem:
        return problems.ordinal(
            4, decode=lambda u: (thresholds(u) > 0).sum(axis=1), num_outputs=outputs
        )

    def all_thresholds(name: str, symbol: str, phi: Function) -> Entry:
        return Entry(
            f"all-threshold {name}",
            rf"\sum_{{j < y}} {symbol}(u_j) + \sum_{{j \ge y}} {symbol}(-u_j)",
            lambda u, y: by_label(phi)(u, jnp.arange(3)[None] < y[:, None]),
            counted(lambda u: u),
            Claim(True, paper, "the abstract"),
            "counts the positive scores",
        )

    def falling(u: Array) -> Array:
        return u.at[:, 1:].set(-jax.nn.softplus(u[:, 1:])).cumsum(axis=1)

    def cumulative_link(u: Array, y: Array) -> Array:
        above = jnp.pad(sigmoid(falling(u)), ((0, 0), (1, 1)), constant_values=((0, 0), (1, 0)))
        return -jnp.log(own(-jnp.diff(above), y))

    return [
        all_thresholds("hinge", "h", hinge),
        all_thresholds("logistic", "l", logistic),
        all_thresholds("exponential", "x", exponential),
        Entry("cumulative link", r"-\log(\sigma(a_{y - 1}) - \sigma(a_y))", cumulative_link,
              counted(falling), Claim(True, paper),
              "counts the positive entries of a decreasing $a(u)$"),
        Entry("least absolute deviation", r"\lvert u - y \rvert", lambda u, y: abs(u[:, 0] - y),
              counted(lambda u: u - jnp.arange(3)[None] - 0.5, 1), Claim(True, paper),
              "rounds $u$"),
    ]  # fmt: skip


def hamming() -> list[Entry]:
    problem, gao = problems.hamming(3), "Gao and Zhou (2011)"
    sets = np.asarray(problem.labels)
    union = (sets[:, None] + sets).clip(max=1).sum(axis=2)
    jaccard = Problem(
        problem.table / union.clip(1),
        labels=sets,
        actions=problem.actions,
        outcomes=problem.outcomes,
        decode=problem.decode,
        name="the Jaccard loss on 3 labels",
    )

    def relevance(name: str, symbol: str, phi: Function) -> Entry:
        formula, claim = rf"\sum_j {symbol}(t_j u_j)", Claim(True, gao, "Theorem 15")
        return Entry(f"binary relevance, {name}", formula, by_label(phi), problem, claim)

    def lovasz(u: Array, y: Array) -> Array:
        order = jnp.argsort((2 * y - 1) * u)
        errors, truths = (jnp.take_along_axis(x, order, 1) for x in (hinge((2 * y - 1) * u), y))
        costs = jnp.arange(1, 4)[None] / (y.sum(axis=1, keepdims=True) + (1 - truths).cumsum(1))
        return (errors * jnp.diff(costs, prepend=0)).sum(axis=1)

    return [
        relevance("logistic", "l", logistic),
        relevance("hinge", "h", hinge),
        relevance("exponential", "x", exponential),
        Entry("structured hinge", r"\max_a (C_{y a} + u_a) - u_y", structured_hinge(problem.table),
              by_argmax(problem), Claim(False, gao, "Lemma 13"), "an output for each set"),
        Entry("Lovász hinge", r"\hat C_y(h(t_1 u_1), h(t_2 u_2), h(t_3 u_3))", lovasz, jaccard,
              Claim(False, "Finocchiaro et al. (2022)", "the abstract"),
              r"$\hat C_y$ is the Lovász extension of the cost of a set of mistakes"),
    ]  # fmt: skip


def f_measure() -> list[Entry]:
    problem, paper = problems.f_beta(2), "Dembczyński et al. (2013)"
    sets, sizes = np.asarray(problem.labels), np.arange(1, 3)

    def statistics(y: Array) -> Array:
        """`[N, label, size]`: whether the label is positive, in a set of that size."""
        return y[:, :, None] * (y.sum(axis=1)[:, None, None] == sizes[None, None])

    def best_set(empty: Array, joint: Array) -> Array:
        gains = 2 * sets[:, :, None] / (sizes + sets.sum(axis=1)[:, None, None])
        return jnp.einsum("njs,ajs->na", joint, gains).at[:, 0].set(empty).argmax(axis=1)

    def binary(u: Array, y: Array) -> Array:
        targets = jnp.column_stack([y.sum(axis=1) == 0, statistics(y).reshape(-1, 4)])
        return by_label(logistic)(u, targets)

    def read_binary(u: Array) -> Array:
        return best_set(sigmoid(u[:, 0]), sigmoid(u[:, 1:]).reshape(-1, 2, 2))

    def multinomial(u: Array, y: Array) -> Array:
        targets = jnp.concatenate([1 - y[:, :, None], statistics(y)], axis=2)
        each = -(targets * log_softmax(u[:, 1:].reshape(-1, 2, 3))).sum(axis=(1, 2))
        return each + by_label(logistic)(u[:, :1], y.sum(axis=1, keepdims=True) == 0)

    def read_multinomial(u: Array) -> Array:
        return best_set(sigmoid(u[:, 0]), softmax(u[:, 1:].reshape(-1, 2, 3))[..., 1:])

    def as_if_independent(u: Array) -> Array:
        joint = sigmoid((2 * sets[None] - 1) * u[:, None]).prod(axis=2)
        return (joint @ problem.table).argmin(axis=1)

    def decomposed(u: Array, y: Array) -> Array:
        return structured_hinge(problem.table)(u @ sets.T, (2 * y[:, 0] + y[:, 1]).astype(int))

    return [
        Entry("binary reduction", r"\sum_i l((2 z_i - 1) u_i)", binary,
              problems.f_beta(2, decode=read_binary, num_outputs=5),
              Claim(True, "Zhang et al. (2020)", "the abstract"),
              "$z$ says whether the set is empty, and whether each label is in a set of each size; "
              "takes the best set under those estimates"),
        Entry("exact plug-in", r"l((2 [n = 0] - 1) u_0) - \sum_j \log s^j_{n y_j}", multinomial,
              problems.f_beta(2, decode=read_multinomial, num_outputs=7),
              Claim(True, paper, "the abstract and Section 5"),
              "$n$ is the set's size, and each label has a softmax $s^j$; takes the best set"),
        Entry("plug-in for independent labels", r"\sum_j l(t_j u_j)", by_label(logistic),
              problems.f_beta(2, decode=as_if_independent), Claim(False, paper, "Section 5"),
              "takes the set that is best if the labels are independent"),
        Entry("structured hinge", r"\max_a (C_{y a} + u_a) - u_y", structured_hinge(problem.table),
              by_argmax(problem), Claim(False, paper, "Theorem 2"), "an output for each set"),
        Entry("structured hinge by label", r"\max_a (C_{y a} + a \cdot u) - y \cdot u", decomposed,
              problem, Claim(False, paper, "Theorem 2")),
    ]  # fmt: skip


def ranking() -> list[Entry]:
    problem, gao = problems.ranking(3), "Gao and Zhou (2011)"
    univariate = Claim(True, "Dembczyński et al. (2012)", "the abstract")

    def on_pairs(phi: Function) -> Function:
        return lambda u, y: jnp.where(
            y[:, :, None] > y[:, None], phi(u[:, :, None] - u[:, None]), 0
        ).sum(axis=(1, 2))

    def pairs(name: str, symbol: str, phi: Function, claim: Claim) -> Entry:
        formula = rf"\sum_{{y_i > y_j}} {symbol}(u_i - u_j)"
        return Entry(f"pairwise {name}", formula, on_pairs(phi), problem, claim)

    return [
        pairs("logistic", "l", logistic, Claim(False, gao, "Corollary 11")),
        pairs("exponential", "x", exponential, Claim(False, gao, "Corollary 11")),
        pairs("hinge", "h", hinge, Claim(False, gao, "Theorem 6")),
        pairs("arctangent", r"-\arctan", lambda z: -jnp.arctan(z), Claim(True, gao, "Corollary 8")),
        pairs("tanh", r"-\tanh", lambda z: -jnp.tanh(z), Claim(True, gao, "Corollary 8")),
        Entry("regularised linear", r"\sum_{y_i > y_j} (u_j - u_i) + \sum_j u_j^2",
              lambda u, y: on_pairs(jnp.negative)(u, y) + (u**2).sum(axis=1), problem,
              Claim(True, gao, "Theorem 9")),
        Entry("univariate logistic", r"\sum_j l(t_j u_j)", by_label(logistic), problem, univariate),
        Entry("univariate exponential", r"\sum_j x(t_j u_j)", by_label(exponential), problem,
              univariate),
    ]  # fmt: skip


SECTIONS = {
    "Classification": classification(),
    "Rejection": rejection(),
    "Learning to defer": deferral(),
    "Top-k classification": top_k(),
    "Ordinal regression": ordinal(),
    "The Hamming and Jaccard losses": hamming(),
    "The F-measure": f_measure(),
    "Ranking": ranking(),
}
