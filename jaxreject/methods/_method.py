"""What the training loop knows of a loss."""

import dataclasses
from collections.abc import Callable

from jax import Array

from jaxreject import posthoc


@dataclasses.dataclass(frozen=True, kw_only=True)
class Method:
    """All that the training loop knows of a loss.

    Attributes:
        loss: `loss(logits, labels)`, one value for each example. It is also given `cost=` where the
            data has a cost for each example, and `where=` where some labels are unknown. Where
            the data has soft labels it gets those, and where it has experts, `experts=`.
        rule: How the logits are read where there is no validation data to fit on.
        fit_rule: `fit_rule(logits, labels)` on validation data, if the rule has anything to fit.
            It too is given `where=` and `experts=`.
        cost: The cost of abstaining, by which the best epoch is chosen. Without one, that is done
            by the examples' or the rule's own cost, or else by the error rate; for multi-label
            data, by mAP.
        reject_outputs: How many outputs the model has beyond one for each class: one to
            reject with, or one for each expert or other action.
        normalize_outputs: Whether the loss needs batch normalisation on the outputs.
        has_probabilities: Whether a softmax of the class logits, at some temperature, estimates
            the class probabilities. Reports then compare the method with thresholding them.
        learns_to_reject: Whether the loss may give up on what it rejects, although the model has
            no reject output. Training then warns of a collapse, as it does with such an output.
    """

    loss: Callable[..., Array]
    rule: posthoc.Reading
    fit_rule: Callable[..., posthoc.Reading] | None = None
    cost: float | None = None
    reject_outputs: int = 0
    normalize_outputs: bool = False
    has_probabilities: bool = False
    learns_to_reject: bool = False

    @property
    def is_multilabel(self) -> bool:
        """Whether the rule gives probabilities. A bare function may, if there is no cost."""
        if isinstance(self.rule, posthoc.Rule):
            return self.rule.gives_probabilities
        return self.cost is None

    def num_outputs(self, num_classes: int) -> int:
        """The width of the model's last layer."""
        return num_classes + self.reject_outputs
