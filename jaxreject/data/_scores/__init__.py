"""Another model's outputs, from any format that has named columns or arrays."""

from jaxreject.data._scores._load import Scores, TopScores, load_scores

__all__ = ["Scores", "TopScores", "load_scores"]
