"""Peers that need care to import."""

import importlib.util
import pathlib
import runpy
from typing import Any


def timm_asymmetric_loss(**keywords: float) -> Any:
    """timm's loss, from its own file: importing all of timm would need torchvision too."""
    spec = importlib.util.find_spec("timm")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("timm is not installed: pip install --no-deps timm")
    source = pathlib.Path(spec.origin).parent / "loss" / "asymmetric_loss.py"
    return runpy.run_path(str(source))["AsymmetricLossMultiLabel"](**keywords)
