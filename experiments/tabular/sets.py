"""The data sets, and their splits."""

import pathlib

from jaxreject import data

TEXT = "banking77"
TABLES = {
    "penguins": data.ReadOptions(label="species"),
    "credit_g": data.ReadOptions(label="class"),
    "phoneme": data.ReadOptions(label="class"),
    "wine_quality": data.ReadOptions(label="quality"),
    "satimage": data.ReadOptions(label="classes"),
    "telco_churn": data.ReadOptions(label="Churn", ignore="customerID"),
    "letter": data.ReadOptions(label="lettr"),
}
SPLITS, TEST_SHARE = 5, 0.4


def seeds(name: str) -> range:
    return range(1 if name == TEXT else SPLITS)


def split(name: str, folder: pathlib.Path, seed: int) -> data.Splits:
    """Training and test rows, not yet encoded. The text has a test file of its own."""
    if name == TEXT:
        train, test = (folder / TEXT / f"{part}.csv" for part in ("train", "test"))
        source = data.load(train, test=test, options=data.ReadOptions(label="category"))
    else:
        source = data.load(folder / "tables" / f"{name}.csv", options=TABLES[name])
    return data.split(source, validation_share=0, test_share=TEST_SHARE, seed=seed)
