"""The handwritten digits that ship with scikit-learn (Alpaydin and Kaynak, 1998)."""

import numpy as np

from jaxreject.data._dataset import Dataset, Source
from jaxreject.data._options import ReadOptions
from jaxreject.data._readers._place import Place


def read(place: Place, options: ReadOptions) -> Source:
    """1,797 images of 8 x 8 pixels. Nothing is downloaded."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    return Source(Dataset(digits.images[..., None].astype(np.uint8), digits.target))
