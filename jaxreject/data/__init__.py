"""Readers, one for each format, that all give the same `Dataset` record."""

from jaxreject.data._dataset import Dataset, Source
from jaxreject.data._load import load
from jaxreject.data._splits import Splits, split

__all__ = ["Dataset", "Source", "Splits", "load", "split"]
