"""From a config to all that training needs: the data, the full settings and the devices."""

import dataclasses
import hashlib
import warnings
from typing import Any, NamedTuple

import jax
from flax import nnx

from jaxreject import data, runs
from jaxreject._errors import InputError
from jaxreject.models._pretrained import Weights
from jaxreject.training._devices import Devices
from jaxreject.training._settings import Settings
from jaxreject.workflows import _defaults
from jaxreject.workflows._config import TrainConfig


class Job(NamedTuple):
    config: Any  # A `TrainConfig` with every default filled in.
    settings: Settings
    source: data.Source
    splits: Any  # Encoded.
    encoder: data.Encoder
    weights: Weights | None
    identity: dict[str, dict[str, Any]]


def _identify(
    source: data.Source, module: nnx.Module | None, pretrained: Weights | None
) -> dict[str, Any]:
    """What the run was made from, beyond its config: enough to tell it from any other."""
    identity = {
        "fingerprint": "-".join(part.fingerprint() for part in source if part is not None),
        "class_names": source.train.class_names,
        "module": None,
        "pretrained_weights": pretrained and pretrained.fingerprint(),
    }
    if module is not None:
        weights = b"".join(array.tobytes() for array in runs.named_arrays(module).values())
        identity["module"] = type(module).__qualname__
        identity["first_weights"] = hashlib.sha256(weights).hexdigest()[:16]
    return identity


def prepare(config: TrainConfig, model: nnx.Module | None, earlier: dict[str, Any] | None) -> Job:
    """`earlier` is the record of the run that the folder already holds, if any."""
    if earlier is not None and config.batch_size is None:
        # The default is rounded to the number of devices, which may have changed since.
        config = dataclasses.replace(config, batch_size=earlier["config"]["batch_size"])
    if config.head_only and jax.process_count() > 1:
        raise InputError(
            "--head-only keeps its features on one host. Run it on one, undistributed."
        )
    weights = None if config.pretrained is None else Weights(config.pretrained)
    if weights is not None and config.model is None:
        config = dataclasses.replace(config, model=weights.architecture())
    source = data.load(config.data, test=config.test, options=config.read)
    resolved: Any = _defaults.resolve_task(config, source)
    raw = data.split(
        source,
        validation_share=resolved.validation_share,
        test_share=config.test_share,
        seed=config.seed,
    )
    encoder = data.fit_encoder(raw.train)
    splits: Any = data.Splits._make(part and encoder(part) for part in raw)
    resolved = _defaults.resolve_training(resolved, splits.train, own_model=model is not None)
    settings = Settings(**{f.name: getattr(resolved, f.name) for f in dataclasses.fields(Settings)})
    if earlier is None:
        settings.check_shared_by(Devices())
    identity = {"config": dataclasses.asdict(resolved), "source": _identify(source, model, weights)}
    return Job(resolved, settings, source, splits, encoder, weights, identity)


def devices_for(batch_size: int) -> Devices:
    """All devices, or fewer if they cannot share the batch of a run that began on others."""
    available = Devices()
    devices = available.sharing(batch_size)
    if batch_size % len(devices):
        raise InputError(
            f"This run's batch of {batch_size} cannot be shared evenly by "
            f"{len(devices) // len(devices.local)} hosts. Resume it on a number that divides it."
        )
    if len(devices) < len(available):
        warnings.warn(
            f"This run's batch of {batch_size} cannot be shared evenly by {len(available)} "
            f"devices, so it goes on with {len(devices)}.",
            RuntimeWarning,
            stacklevel=2,
        )
    return devices
