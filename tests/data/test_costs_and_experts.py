"""A cost table's file, and the columns with experts' answers."""

import numpy as np
import pytest

from jaxreject import data
from jaxreject._errors import Option
from tests.data.files import read, refused, write

CLASSES = ("ok", "fraud")
TABLE = ",review,Fraud,ok\nfraud,0.5,0,20\nok,0.5,1,0\n"


def costs(tmp_path, content):
    return data.load_cost_table(write(tmp_path, content)).for_classes(CLASSES)


@pytest.mark.parametrize(
    "content",
    [
        TABLE,
        "true class" + TABLE,
        TABLE.replace(",", ";").replace(".", ","),
        ("Costs in euros\n\n" + TABLE.replace("20", "$20")).encode("utf-16"),
    ],
)
def test_a_cost_table_is_put_in_the_order_of_the_classes(tmp_path, content):
    table = costs(tmp_path, content)
    assert table.actions == ("ok", "fraud", "review")
    assert table.values.tolist() == [[0, 1, 0.5], [20, 0, 0.5]]


def test_actions_need_not_be_classes(tmp_path):
    table = costs(tmp_path, "y,pay,block\nfraud,100,0\nok,-1,5\n")
    assert (table.actions, table.values.tolist()) == (("pay", "block"), [[-1, 5], [100, 0]])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TABLE.replace("20", "inf"), "line 2: column 'ok' has 'inf'"),
        (TABLE.replace("20", "nan"), "line 2: column 'ok' has 'nan', and needs a number"),
        (TABLE.replace("20", ""), "line 2: column 'ok' is empty"),
        (TABLE.replace("20", "much"), "line 2: column 'ok' has 'much'"),
        (TABLE.replace(",1,0", ",1"), "line 3: 3 cells"),
        (TABLE.replace("\nfraud", "\nfruad"), "line 2: 'fruad'.*Did you mean 'fraud'"),
        (TABLE.replace("Fraud", "fruad"), "'fruad' in the header.*Did you mean 'fraud'"),
        (TABLE.replace("review", "OK"), "two actions in the header name one class"),
        (TABLE + "ok,1,1,1\n", "line 4: the class 'ok' has a second row"),
        (",ok,fraud\nok,0,20\nfraud,1,0\nreview,.5,.5\n", "line 4: 'review'.*each true class"),
        (",ok,fraud\nok,0,1\n", "two or more classes"),
        ("ok,fraud,review\n0,1,.5\n20,0,.5\n", "line 2: '0' in the first column"),
    ],
)
def test_a_bad_cost_table_names_the_cell(tmp_path, content, cause):
    with refused(cause):
        costs(tmp_path, content)


def test_a_class_with_no_row_is_named(tmp_path):
    with refused("'refund'"):
        data.load_cost_table(write(tmp_path, TABLE)).for_classes((*CLASSES, "refund"))


ANSWERS = "x,ann,bob,y\n1,Cat,,cat\n2,?,dog,\n3,none,NA,none\n4,cat,dog,dog\n"


def test_experts_are_read_as_classes_and_are_no_inputs(tmp_path):
    table = read(tmp_path, ANSWERS, expert="ann,bob")
    assert (table.expert_names, list(table.inputs.columns)) == (("ann", "bob"), ["x"])
    assert table.experts.tolist() == [[0, -1], [2, -1], [0, 1]]
    assert "'bob': asked on 33.3% of the rows, and right on 100.0% of those" in str(
        data.describe(table)
    )
    assert table.take([2]).experts.tolist() == [[0, 1]]
    with refused("line 5: the expert 'bob' predicts 'dgo'"):
        read(tmp_path, ANSWERS.replace("cat,dog,dog", "cat,dgo,dog"), expert="bob")
    with refused((Option("expert"), "'y'")):
        read(tmp_path, ANSWERS, expert="y")


def test_an_archives_experts_follow_its_labels(tmp_path):
    path, options = tmp_path / "a.npz", data.ReadOptions(expert="people")
    arrays = {"x": np.eye(3), "y": [1, 2, 2], "people": [[2, 1], [-1, 2], [1, np.nan]]}
    np.savez(path, **arrays)
    train = data.load(path, options=options).train
    assert train.expert_names == ("people[0]", "people[1]")
    assert train.experts.tolist() == [[1, 0], [-1, 1], [0, -1]]
    np.savez(path, **arrays, class_names=["a", "b", "c"])
    assert data.load(path, options=options).train.experts.tolist() == [[2, 1], [-1, 2], [1, -1]]


def test_a_datasets_answer_that_is_no_class_is_named():
    with refused(r"`experts\[1, 0\]` is 2, which is not a class"):
        data.Dataset(np.eye(2), [0, 1], experts=[0, 2])


def test_a_cost_table_may_have_its_classes_elsewhere_and_remarks(tmp_path):
    path = write(tmp_path, "ask,truth,a,b\n0.5,a,0,2\n0.5,b,3,0\n")
    assert data.load_cost_table(path).for_classes("ab").values.tolist() == [
        [0, 2, 0.5],
        [3, 0, 0.5],
    ]
    with pytest.warns(UserWarning, match="'why'"):
        table = data.load_cost_table(write(tmp_path, "truth,0,1,why\n0,0,2,agreed\n1,3,0,\n"))
    assert (table.classes, table.actions) == (("0", "1"), ("0", "1"))
