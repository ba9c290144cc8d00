"""The rank arithmetic of split conformal prediction.

Of n + 1 exchangeable scores, the new one is among the r lowest with a chance of r / (n + 1).
"""

import math

# 0.9 * 10 must be 9, whichever way it was rounded.
_ROUNDING = 1e-12


def rank_for(coverage: float, num_rows: int) -> int:
    """The rank, from 1, of the score that a new one stays within with that chance."""
    return math.ceil((num_rows + 1) * coverage * (1 - _ROUNDING))


def rows_needed(coverage: float) -> int:
    """The fewest rows among which there is such a rank."""
    eased = coverage * (1 - _ROUNDING)
    return math.ceil(eased / (1 - eased))
