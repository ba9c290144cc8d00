import numpy as np
import pytest
from scipy import sparse

from jaxreject import InputError, data
from jaxreject.data._raw_table import Column, Table


def numbered(sizes):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    return data.Dataset(np.arange(len(labels))[:, None], labels)


def test_the_parts_are_disjoint_whole_and_stratified():
    train, validation, test = data.split(numbered([700, 250, 50]))
    rows = np.concatenate([part.inputs[:, 0] for part in (train, validation, test)])
    assert sorted(rows) == list(range(1000))
    assert np.bincount(test.labels).tolist() == [140, 50, 10]
    assert np.bincount(validation.labels).tolist() == [56, 20, 4]


def test_the_seed_decides_and_the_validation_share_leaves_the_test_rows_alone():
    def held_out(**options):
        return data.split(numbered([50, 50]), **options).test.fingerprint()

    assert held_out(seed=1) == held_out(seed=1, validation_share=0) != held_out(seed=2)


def test_a_sources_own_test_split_is_kept_whole():
    source = data.Source(numbered([50, 50]), numbered([3, 4]))
    train, validation, test = data.split(source)
    assert (len(train), len(validation), test) == (90, 10, source.test)
    assert data.split(source, validation_share=0) == (source.train, None, source.test)


def test_a_class_of_one_stays_in_training():
    splits = data.split(numbered([20, 1, 1, 1, 2]), test_share=0.6, validation_share=0.5)
    assert set(splits.train.labels) == {0, 1, 2, 3, 4}


def test_multilabel_rows_keep_their_parts_together_and_rare_labels_their_share():
    rows = np.arange(1000)
    labels = np.stack([rows % 2 == 0, rows % 50 == 0, rows == 7], axis=1)
    known = labels | (rows % 3 > 0)[:, None]
    splits = data.split(data.Dataset(sparse.csr_array(rows[:, None]), labels, known=known))
    assert splits.test.labels.sum(0).tolist() == [100, 4, 0]
    for part in splits:
        own = part.inputs.toarray()[:, 0]
        assert (part.labels.tolist(), part.known.tolist()) == (
            labels[own].tolist(),
            known[own].tolist(),
        )


def test_a_label_that_only_occurs_beside_rarer_ones_stays_in_training():
    labels = np.zeros((40, 4), bool)
    labels[:6, :3] = np.repeat(np.eye(3), 2, axis=0)
    labels[[0, 2, 4], 3] = True
    for seed in range(20):
        source = data.Dataset(np.ones((40, 1)), labels)
        assert data.split(source, test_share=0.5, seed=seed).train.labels.any(0).all()


def test_the_fingerprint_sees_sparse_values_masks_and_text():
    def table(word):
        return Table({"w": Column("text", np.array([word], object))})

    inputs = [sparse.csr_array([row]) for row in ([1, 0], [0, 1], [2, 0])] + [
        table("a"),
        table("b"),
    ]
    sets = [data.Dataset(x, [[1, 0]], known=k) for x in inputs for k in (None, [[True, False]])]
    assert len({each.fingerprint() for each in sets}) == 10
    assert sets[-1].take(np.array([0])).fingerprint() == sets[-1].fingerprint()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: data.split(numbered([30])), "needs two"),
        (lambda: data.split(numbered([1, 1])), "too few"),
        (lambda: data.split(numbered([9, 9]), validation_share=1), "`validation_share`"),
        (lambda: data.Dataset([[0.0], [np.nan]], [0, 1]), "Example 1 of `inputs` has NaN"),
        (lambda: data.Dataset([[0.0]], [-1], "ab"), "`labels` must be in"),
        (lambda: data.Dataset([[0.0]], [0, 1]), "`labels` must have shape"),
        (lambda: data.Dataset([[0.0]], [0], costs=[2]), "`costs` must be in"),
        (lambda: data.Dataset(sparse.csr_array([[0], [np.inf]]), [0, 1]), "Example 1 of"),
        (lambda: data.Dataset([[0.0]], [[0, 2]]), "`labels` must be in"),
        (lambda: data.Dataset([[0.0]], [[0, 1]], "abc"), "`labels` must have shape"),
        (lambda: data.Dataset([[0.0]], [0], known=[True]), "`known` is for multi-label"),
        (lambda: data.split(data.Dataset(np.ones((9, 1)), np.ones((9, 2)))), "same labels"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize("multilabel", [False, True])
def test_rare_classes_stay_in_training_and_the_share_is_still_met(multilabel):
    classes = np.r_[np.arange(60), np.full(40, 60)]
    labels = np.eye(61, dtype=bool)[classes] if multilabel else classes
    train, validation, test = data.split(data.Dataset(classes[:, None], labels))
    assert (len(validation), len(test)) == (8, 20)
    assert set(train.inputs[:, 0]) == set(range(61))
