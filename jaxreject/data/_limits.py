"""How much the readers take. Past a limit they refuse before they allocate."""

from typing import NamedTuple

from jaxreject._errors import InputError


class Limit(NamedTuple):
    most: int
    unit: str
    advice: str

    def check(self, subject: object, found: int) -> None:
        if found > self.most:
            raise InputError(
                f"{subject} has at least {found:,} {self.unit}, and the limit is {self.most:,}. "
                f"{self.advice}"
            )


BYTES = Limit(2_000_000_000, "bytes when unpacked", "Use a sample of its rows.")
COLUMNS = Limit(100_000, "columns", "Check --delimiter, or save it as LIBSVM or sparse ARFF.")
FEATURES = Limit(1_000_000, "features", "Number them without gaps, or drop the rare ones.")
CLASSES = Limit(50_000, "classes", "Check --label, or merge the rare ones.")
LABEL_CELLS = Limit(2_000_000_000, "rows times labels", "Drop the rare labels, or some rows.")
PACKED_ARRAYS = BYTES._replace(
    advice="Save it uncompressed and in row order, with `np.savez`: large inputs then stay on disk."
)
PIXELS = 80_000_000  # Of one picture.
TABLE_CELLS = Limit(500_000_000, "cells", "To keep it sparse, --ignore its string attributes.")
