"""ResNets with the weights of timm's safetensors files."""

import difflib
import hashlib
import importlib
import json
import os
import pathlib
import re
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from numpy.typing import NDArray

from jaxreject import _checks
from jaxreject._errors import InputError, check_choice, input_error
from jaxreject.models._backbone import Examples, Options, Shape, Suggestion
from jaxreject.models._resnet import ARCHITECTURES, Block, ConvNorm, ResNet, ResNetBackbone
from jaxreject.models._wrappers import InputStatistic

_MEAN, _DEVIATION = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
_FILE, _CONFIG = "model.safetensors", "config.json"
_HUB_NAME = re.compile(r"(?P<owner>\w[\w.-]*)/\w[\w.-]*(@(?P<revision>[\w./-]+))?")
# The commits that the manual's figures were measured with.
_REVISIONS = {
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
}
_FILE_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth")
# From Flax's order of axes to PyTorch's, by their number.
_TORCH_AXES = {1: (0,), 2: (1, 0), 3: (2, 1, 0), 4: (3, 2, 0, 1)}
# At 128 pixels, CIFAR-10 gives features nearly as good as at 224, for a third of the work.
_PRETRAINED_OPTIONS = {
    "enlarge_to": 128,
    "backbone_rate": 0.1,
    "interpolation": "bicubic",
    "crop_pct": None,
}


def _extra(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"Pretrained weights need {module}. In the project's folder: `pip install '.[vision]'`."
        ) from error


def _is_hub_name(source: str | os.PathLike[str]) -> bool:
    """`weights/resnet` may be a name or a mistyped path. Only a name is sent to the Hub."""
    name = _HUB_NAME.fullmatch(source) if isinstance(source, str) else None
    if name is None or name[0].endswith(_FILE_SUFFIXES) or pathlib.Path(source).exists():
        return False
    if name["revision"] or name["owner"] == "timm":
        return True
    folders = [path.name for path in pathlib.Path().iterdir() if path.is_dir()]
    return not difflib.get_close_matches(name["owner"], folders, cutoff=0.8)


def _download(name: str, revision: str | None, file: str) -> pathlib.Path:
    hub = _extra("huggingface_hub")
    try:
        return pathlib.Path(hub.hf_hub_download(name, file, revision=revision))
    except Exception as error:  # Its transport's errors share no base class with its own.
        raise InputError(
            f"{name} is not a local path, and Hugging Face did not give its {file} "
            f"({type(error).__name__}). Check the name and the connection, or give a "
            ".safetensors file."
        ) from error


def _read_config(path: pathlib.Path, source: str) -> dict[str, Any]:
    """timm's `pretrained_cfg`. Some other networks have tensors of the very same shapes."""
    try:
        config = json.loads(path.read_bytes())
        inputs = dict(config.get("pretrained_cfg", config))  # Older files have only one level.
    except (AttributeError, OSError, TypeError, ValueError) as error:
        raise InputError(f"{path} cannot be read ({error}). Restore it.") from None
    changes = [key for key in config.get("model_args") or () if not re.match("drop|num_cl", key)]
    if config.get("architecture") not in ARCHITECTURES:
        fault = f"is not timm's {', '.join(ARCHITECTURES)}"
    elif changes:
        fault = f"has a changed `{changes[0]}`"
    elif (inputs.get("mean", _MEAN), inputs.get("std", _DEVIATION)) != (_MEAN, _DEVIATION):
        fault = "does not scale its inputs as ImageNet's do"
    else:
        return inputs
    raise InputError(f"By its {_CONFIG}, {source} {fault}. Try timm/resnet18.a1_in1k.")


def _locate(source: str | os.PathLike[str]) -> tuple[str, pathlib.Path, dict[str, Any]]:
    """The source, with its commit if it is on the Hub; its tensors' file; its `pretrained_cfg`."""
    text = os.fspath(source)
    if _is_hub_name(source):
        name, _, revision = text.partition("@")
        config = _download(name, revision or _REVISIONS.get(name), _CONFIG)
        inputs, commit = _read_config(config, name), config.parent.name
        return f"{name}@{commit}", _download(name, commit, _FILE), inputs
    path = pathlib.Path(source).expanduser()
    path = path / _FILE if path.is_dir() else path
    if not path.is_file():
        raise InputError(
            f"There is no file {path}. Give a .safetensors file, or a Hugging Face name such as "
            "timm/resnet18.a1_in1k. A name that looks like a path here needs @main after it."
        )
    config = path.with_name(_CONFIG)
    return text, path, _read_config(config, text) if path.name == _FILE and config.exists() else {}


def _named_layers(model: ResNet) -> Iterator[tuple[str, str, ConvNorm]]:
    """Each layer, with timm's names for its convolution and its normalisation."""
    for index, layer in enumerate(model.stem):
        conv = "conv1" if len(model.stem) == 1 else f"conv1.{3 * index}"
        yield conv, "bn1" if layer is model.stem[-1] else f"conv1.{3 * index + 1}", layer
    for name, block in _named_blocks(model):
        for index, layer in enumerate(block.branch, 1):
            yield f"{name}.conv{index}", f"{name}.bn{index}", layer
        if block.shortcut is not None:
            first = int(len(model.stem) > 1)  # The tiered design's pooling takes the place before.
            yield f"{name}.downsample.{first}", f"{name}.downsample.{first + 1}", block.shortcut


def _named_blocks(model: ResNet) -> Iterator[tuple[str, Block]]:
    for stage, blocks in enumerate(model.stages, 1):
        for index, block in enumerate(blocks):
            yield f"layer{stage}.{index}", block


def _named_variables(model: ResNet) -> dict[str, Any]:
    """All variables below the head, by timm's names."""
    variables: dict[str, Any] = {}
    for conv, norm, layer in _named_layers(model):
        variables[f"{conv}.weight"] = layer.conv.kernel
        variables[f"{norm}.weight"] = layer.norm.scale
        variables[f"{norm}.bias"] = layer.norm.bias
        variables[f"{norm}.running_mean"] = layer.norm.mean
        variables[f"{norm}.running_var"] = layer.norm.var
    for name, block in _named_blocks(model):
        if block.attention is not None:
            variables[f"{name}.se.conv.weight"] = block.attention.conv.kernel
    return variables


class Weights:
    """The tensors of a file, of a folder's `model.safetensors`, or of a Hugging Face name.

    Attributes:
        source: The path, or the name as `owner/model@commit`.
    """

    def __init__(self, source: str | os.PathLike[str]) -> None:
        safetensors = _extra("safetensors")
        self.source, path, self._inputs = _locate(source)
        try:
            tensors = _extra("safetensors.numpy").load_file(path)
        except (safetensors.SafetensorError, OSError) as error:
            raise InputError(
                f"{path} cannot be read as a safetensors file ({error}). Download it again or, "
                "from PyTorch, write one with `safetensors.torch.save_file`."
            ) from error
        self.tensors: dict[str, NDArray[Any]] = {
            name: tensors[name] for name in sorted(tensors) if "num_batches_tracked" not in name
        }

    def architecture(self) -> str:
        """The one that the names suggest. No single missing tensor changes it."""

        def has(pattern: str) -> bool:
            return any(re.search(pattern, name) for name in self.tensors)

        if has(r"\.se\.conv\."):
            return "ecaresnet50t"
        return "resnet50" if has(r"\.conv3\.") else "resnet34" if has(r"layer3\.2") else "resnet18"

    def resizing(self, *, crop: bool) -> dict[str, Any]:
        """The options by which timm resizes a picture for them. With no config, its A1 recipe's."""
        crop = crop and self._inputs.get("crop_mode", "center") == "center"
        return {
            "interpolation": self._inputs.get("interpolation") or "bicubic",
            "crop_pct": (self._inputs.get("crop_pct") or 0.95) if crop else None,
        }

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for name, tensor in self.tensors.items():
            digest.update(name.encode() + tensor.tobytes())
        return digest.hexdigest()[:16]

    def tensor(self, name: str) -> NDArray[Any]:
        if name not in self.tensors:
            raise self._misfit(f"has no tensor {name}")
        return self.tensors[name]

    def _misfit(self, fault: str) -> InputError:
        return InputError(f"{self.source} {fault}. Give timm's weights for exactly this model.")

    def copy_to(self, model: ResNet, *, with_head: bool = False) -> None:
        """Replaces `model`'s variables, once every tensor is known to fit."""
        variables, values = _named_variables(model), {}
        if with_head:
            variables |= {"fc.weight": model.head.kernel, "fc.bias": model.head.bias}
        for name, variable in variables.items():
            tensor, shape = self.tensor(name), variable[...].shape
            axes = _TORCH_AXES[len(shape)]
            if tensor.shape != (wanted := tuple(shape[axis] for axis in axes)):
                raise self._misfit(f"has {name} of shape {tensor.shape}, where {wanted} belongs")
            values[name] = tensor.astype(np.float32).transpose(np.argsort(axes))
            if not np.isfinite(values[name]).all():
                raise self._misfit(f"has NaN or infinity in {name}")
        if unused := sorted(self.tensors.keys() - variables.keys() - {"fc.weight", "fc.bias"}):
            raise self._misfit(f"has a tensor {unused[0]}, for which the model has no place")
        for name, variable in variables.items():
            variable[...] = jnp.asarray(values[name])


def pretrained_resnet(weights: str | os.PathLike[str], num_outputs: int | None = None) -> ResNet:
    """Loads a pretrained ResNet, in evaluation mode. Wrap it in `ImageNetInputs`.

    Args:
        weights: A Hugging Face name such as `timm/resnet18.a1_in1k`, a safetensors file with
            timm's names, or a folder with `model.safetensors`. A name may end in `@revision`.
            A `pathlib.Path` is never a name.
        num_outputs: The size of a new head, all zero, on batch-normalised features. By default
            the weights' own head is kept.
    """
    found = Weights(weights)
    outputs = found.tensor("fc.bias").size if num_outputs is None else num_outputs
    model = ResNet(
        found.architecture(), outputs, feature_norm=num_outputs is not None, rngs=nnx.Rngs(0)
    )
    found.copy_to(model, with_head=num_outputs is None)
    model.eval()
    return model


def _check_colours(shape: tuple[int, ...]) -> None:
    if len(shape) != 3 or shape[-1] not in (1, 3):
        raise InputError(
            "Pretrained weights need images of shape (height, width, 1 or 3); these examples "
            f"have shape {shape}. Make them grey or RGB."
        )


class ImageNetInputs(nnx.Module):
    """Wraps `network` so that grey or RGB images are scaled as in ImageNet pretraining.

    Args:
        network: Any module.
        white: The value of a white pixel.
        enlarge_to: An image whose longer side is shorter than this is enlarged until it is not.
        interpolation: For that, `bilinear` or `bicubic`. Most of timm's weights expect the second.
    """

    def __init__(
        self,
        network: Any,
        *,
        white: float = 255,
        enlarge_to: int = 0,
        interpolation: str = "bilinear",
    ) -> None:
        check_choice("interpolation", interpolation, ("bicubic", "bilinear"))
        self.network, self.enlarge_to, self.interpolation = network, enlarge_to, interpolation
        self.white = InputStatistic(jnp.asarray(white, jnp.float32))

    def prepare(self, images: Array) -> Array:
        """The scaled and resized images that `network` receives."""
        _check_colours(images.shape[1:])
        mean, deviation = np.array([_MEAN, _DEVIATION], np.float32).reshape(2, 1, 1, 1, 3)
        x = (images / self.white[...] - mean) / deviation
        batch, height, width, colours = x.shape
        if (factor := self.enlarge_to / max(height, width)) <= 1:
            return x
        shape = (batch, round(factor * height), round(factor * width), colours)
        x = jax.image.resize(x, shape, self.interpolation)
        if self.interpolation == "bicubic":  # It overshoots at edges, as timm's bytes cannot.
            x = jnp.clip(x, -mean / deviation, (1 - mean) / deviation)
        return x

    def __call__(self, images: Array) -> Array:
        return self.network(self.prepare(images))


def _white(sample: NDArray[Any]) -> int:
    """The value of a white pixel."""
    if sample.dtype == np.uint8:
        return 255
    if (darkest := sample.min()) < 0 or sample.max() > 255:
        raise InputError(
            "Pretrained weights need pixels from 0 to 1 or from 0 to 255; these run from "
            f"{darkest:g} to {sample.max():g}. Give the images unscaled."
        )
    return 1 if sample.max() <= 1 else 255


class Pretrained(ResNetBackbone):
    """A backbone that starts from weights: how to load them, feed them and hold them still."""

    def check_inputs(self, shape: Shape) -> None:
        """Refuses examples that its weights cannot read."""
        _check_colours(shape)

    def suggest(self, examples: Examples) -> Suggestion:
        return Suggestion(3e-3, 32 if examples.are_few else 64, 2000, {}, most_epochs=20)

    def suggest_for_head(self, examples: Examples) -> Suggestion:
        """For the head alone. On normalised features it overfits, and abstains too little."""
        batch_size = 32 if examples.are_few else 256
        return Suggestion(3e-3, batch_size, 2000, {"feature_norm": False}, most_epochs=200)

    def defaults(self) -> dict[str, Any]:
        return super().defaults() | _PRETRAINED_OPTIONS

    def all_options(self, name: str, given: Options) -> dict[str, Any]:
        options = super().all_options(name, given)
        _checks.count("enlarge_to", options["enlarge_to"], least=0)
        _checks.NON_NEGATIVE.check("backbone_rate", options["backbone_rate"])
        return options

    def build(self, shape: Shape, num_outputs: int, options: Options, rngs: nnx.Rngs) -> ResNet:
        own = {name: value for name, value in options.items() if name not in _PRETRAINED_OPTIONS}
        return super().build((*shape[:2], 3), num_outputs, own, rngs)

    def load(
        self, network: Any, weights: Weights | None, options: Options, sample: NDArray[Any]
    ) -> ImageNetInputs:
        """The built `network` with any `weights`, behind what scales inputs like `sample`."""
        if weights is not None:
            weights.copy_to(network)
        enlarging = {name: options[name] for name in ("enlarge_to", "interpolation")}
        return ImageNetInputs(network, white=_white(sample), **enlarging)

    def rate_share(self, path: tuple[Any, ...], options: Options) -> float:
        """The share of the learning rate that the parameter under these names gets."""
        # A rate that suits the new head would wipe out what the layers below it have learnt.
        return 1 if {"stem", "stages"}.isdisjoint(path) else options["backbone_rate"]

    def head(self, loaded: Any) -> nnx.Linear:
        """The layer that is trained while all else is frozen."""
        return loaded.network.head

    def features(self, loaded: Any, inputs: Array) -> Array:
        """What the head reads."""
        return loaded.network.features(loaded.prepare(inputs))


def pretrained_backbone(name: str) -> Pretrained:
    if name not in ARCHITECTURES:
        template = "{option.pretrained} weights are for {known}. Leave out {option.model:{name}}."
        raise input_error(template, known=", ".join(ARCHITECTURES), name=name)
    return Pretrained(name)
