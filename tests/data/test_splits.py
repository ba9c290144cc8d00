import numpy as np
import pytest

from jaxreject import InputError, data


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
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()
