import jax
import numpy as np
import pytest

from jaxreject import InputError, posthoc

RULES = [posthoc.AugmentedRule(), posthoc.CostSensitiveRule(), posthoc.CostRule(0.3, 1 / 3)]
LOGITS = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)


@pytest.mark.parametrize("rule", RULES)
def test_a_rule_survives_json_and_jit(rule, tmp_path):
    posthoc.save_rule(rule, tmp_path / "rule.json")
    loaded = posthoc.load_rule(tmp_path / "rule.json")
    assert loaded == rule
    np.testing.assert_array_equal(jax.jit(lambda r, u: r(u))(loaded, LOGITS), rule(LOGITS))


@pytest.mark.parametrize("rule", RULES)
def test_a_rule_answers_its_most_confident_rows_with_their_best_class(rule):
    decisions, confidence = np.asarray(rule(LOGITS)), np.asarray(rule.confidence(LOGITS))
    answered = decisions >= 0
    assert confidence[answered].min() > confidence[~answered].max()
    np.testing.assert_array_equal(decisions[answered], rule.best_class(LOGITS)[answered])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": "jaxreject-rule", "version": 2, "kind": "cost"}', "Upgrade jaxreject"),
        ('{"format": "jaxreject-rule", "version": 1, "kind": "cost"}', "not a whole"),
        ('{"format": "jaxrej', "not a whole"),
        ("[1]", "not a whole"),
    ],
)
def test_a_foreign_file_is_refused(text, message, tmp_path):
    (tmp_path / "rule.json").write_text(text)
    with pytest.raises(InputError, match=message):
        posthoc.load_rule(tmp_path / "rule.json")
