"""From a request to all that training needs: the data, the plan and the devices."""

import dataclasses
import hashlib
import warnings
from typing import Any, NamedTuple

import jax
from flax import nnx

from jaxreject import data, methods, models, posthoc, runs, training
from jaxreject._errors import InputError
from jaxreject.workflows import _defaults, _splitting
from jaxreject.workflows._config import TrainConfig, config_to_json, guarantee_flag
from jaxreject.workflows._networks import own_network, probes_of
from jaxreject.workflows._plan import Plan


class Own(NamedTuple):
    """What the user brings as code, which a run cannot store."""

    model: models.Model | None = None
    method: methods.Method | None = None


class Job(NamedTuple):
    plan: Plan
    method: methods.Method
    own_network: nnx.Module | None
    weights: models.Weights | None
    source: data.Source
    split: _splitting.Split  # Encoded.
    encoder: data.Encoder
    request: runs.Record
    identity: runs.Record

    @property
    def splits(self) -> data.Splits:
        return self.split.parts

    def described(self) -> data.Description:
        return self.split.described(self.source)


def check_own(request: TrainConfig, own: Own) -> None:
    if own.model is not None and (
        request.model or request.model_options or request.pretrained or request.recipe
    ):
        raise InputError(
            "Your own `model` takes the place of the config's `model`, `model_options`, "
            "`pretrained` and `recipe`. Leave out one or the others."
        )
    if own.method is None:
        return
    if not isinstance(own.method, methods.Method):
        raise InputError("`method` must be a `methods.Method`. A name goes in the `TrainConfig`.")
    if request.method or request.method_options:
        raise InputError(
            "Your own `method` takes the place of the config's `method` and `method_options`. "
            "Leave out one or the others."
        )
    if guarantee_flag(request) is None:
        posthoc.rule_text(own.method.rule)  # One that cannot be saved is refused before training.


def _identify(
    source: data.Source, own: Own, network: nnx.Module | None, weights: models.Weights | None
) -> dict[str, Any]:
    """What the run was made from, beyond its plan: enough to tell it from any other."""
    identity = {
        "fingerprint": "-".join(part.fingerprint() for part in source if part is not None),
        "class_names": source.train.class_names,
        "module": None,
        "pretrained_weights": weights and weights.fingerprint(),
    }
    if network is not None:
        first = b"".join(array.tobytes() for array in runs.named_arrays(network).values())
        identity["module"] = type(own.model).__qualname__
        identity["first_weights"] = hashlib.sha256(first).hexdigest()[:16]
    return identity


def _stored_plan(earlier: runs.Record | None, request: runs.Record) -> Plan | None:
    """The plan that this very request was given before. It outlives a change of the defaults."""
    if earlier is None or earlier["request"] is None:
        return None
    return None if runs.differences(earlier, {"request": request}) else Plan.from_json(earlier)


def _weights(request: TrainConfig, earlier: runs.Record | None) -> models.Weights | None:
    """A name on the Hub means the commit that the run began with."""
    if request.pretrained is None:
        return None
    first = str(earlier and earlier["config"]["pretrained"])
    is_same_name = first.startswith(f"{request.pretrained}@")
    return models.Weights(first if is_same_name else request.pretrained)


def _resizing(
    request: TrainConfig, weights: models.Weights, train: data.Dataset, earlier: runs.Record | None
) -> dict[str, Any]:
    """As it is asked for, or else as the run began, or else as the weights expect."""
    # A crop may cut off the object behind one of several labels. Arrays are the user's own crop.
    expected = weights.resizing(
        crop=isinstance(train.inputs, data.Pictures) and not train.multilabel
    )
    began = {} if earlier is None else earlier["config"]["model_options"]
    chosen = {**expected, **began, **request.model_options}
    return {name: chosen[name] for name in expected}


def _with_key(request: TrainConfig, train: data.Dataset) -> TrainConfig:
    """With the key that was found for its `group`, so that later rows are grouped by it too."""
    roles = train.inputs.roles if isinstance(train.inputs, data.Table) else {}
    key = next((name for name, role in roles.items() if role == "key"), request.read.group)
    return dataclasses.replace(request, read=dataclasses.replace(request.read, group=key))


def prepare(
    request: TrainConfig,
    own: Own,
    earlier: runs.Record | None,
    source: data.Source | None = None,
    *,
    by_units: bool = True,
) -> Job:
    """`earlier` is the record of the folder's run, if any, and `source` the data, if it is read.

    `by_units` is for a new run. An earlier one keeps its split.
    """
    if request.head_only and jax.process_count() > 1:
        raise InputError(
            "--head-only keeps its features on one host. Run it on one, undistributed."
        )
    brought = {f"own_{name}": value is not None for name, value in own._asdict().items()}
    asked = config_to_json(request) | brought
    if request.cost_table is not None:  # The file may have changed since, or moved.
        table = data.load_cost_table(request.cost_table)
        asked["costs"] = [table.classes, table.actions, table.values.tolist()]
    stored = _stored_plan(earlier, asked)
    if earlier is not None and request.batch_size is None:
        # The default is rounded to the number of devices, which may have changed since.
        request = dataclasses.replace(request, batch_size=earlier["config"]["batch_size"])
    weights = _weights(request, earlier)

    # Format 1 read dates as categories and kept every feature, and its checkpoints depend on both.
    is_format_1 = earlier is not None and earlier["request"] is None
    read = dataclasses.replace(request.read, date_order="none") if is_format_1 else request.read
    if is_format_1:  # It had no folds, and so none of the defaults that go with them.
        request = dataclasses.replace(request, folds=request.folds or 1)
    if earlier is not None:
        by_units = not is_format_1 and earlier["problem"]["by_units"]
    if source is None or is_format_1:
        load = data.load if by_units else data.load_as_is
        source = load(request.data, test=request.test, options=read)
    request = _with_key(request, source.train)
    resizing = {}
    if weights is not None:
        resizing = _resizing(request, weights, source.train, earlier)
        request = dataclasses.replace(
            request,
            model=request.model or models.backbone_of(weights),
            model_options={**request.model_options, **resizing},
            pretrained=weights.source,
        )
    if stored is None:
        # Format 1 had one recipe for all images.
        request = _defaults.with_recipe(request, source.train, by_colour=not is_format_1)
    own_model = own.model is not None
    framing = stored or _defaults.frame(
        request, source, own.method, own_model=own_model, by_units=by_units
    )
    split = _splitting.split(source, framing.split, framing.goal)
    raw = split.parts
    # The encoder is fitted anew to resume, and earlier releases did not rescale.
    rescale = earlier is None or "rescaled" in earlier.get("source", ())
    compact = not (own_model or is_format_1)
    encoder = _defaults.encoder_for(framing, raw.train, compact=compact, rescale=rescale)
    encoder = dataclasses.replace(encoder, **resizing)
    splits = data.Splits._make(part and encoder(part) for part in raw)
    plan = stored or _defaults.complete(request, framing, splits.train, own_model=own_model)
    if earlier is None:
        plan.settings.check_shared_by(training.Devices())

    network = None if own.model is None else own_network(own.model, encoder, request.seed)
    identity = plan.to_json(request) | {
        "source": _identify(source, own, network, weights)
        | ({"rescaled": True} if rescale else {}),
        "probes": {"loss": own.method and training.loss_probe(own.method, splits.train)},
    }
    if network is not None:
        identity["probes"] |= probes_of(network, encoder)
    method = plan.build_method(own.method)
    if not by_units:
        method = methods.as_first_released(method)
    split = split._replace(parts=splits)
    return Job(plan, method, network, weights, source, split, encoder, asked, identity)


def devices_for(batch_size: int) -> training.Devices:
    """All devices, or fewer if they cannot share the batch of a run that began on others."""
    available = training.Devices()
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
