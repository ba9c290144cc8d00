"""Compiles for H100s on a machine that has none, and reads what the compiler made.

It needs JAX's CUDA plugin, `jax[cuda13]`. Nothing is run, so no figure is a time.
"""

import dataclasses
import functools
import importlib
import math
import mmap
import pathlib
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

PLUGIN = "jax_plugins.xla_cuda13"

_NO_KERNEL = ("parameter", "constant", "bitcast", "tuple", "get-tuple-element")
_PARTIAL_READS = ("slice", "dynamic-slice", "gather")
_COLLECTIVE = re.compile(
    r"(all-reduce|all-gather|reduce-scatter|(?:ragged-)?all-to-all|collective-\w+?)(?:-start)?"
)
_LINE = re.compile(r" +(?:ROOT )?%(\S+) = (.+?) ([a-z][\w-]*)\((.*?)\)(?:, (.*))?")


@functools.cache
def devices(count: int = 1) -> list[Any]:
    """The H100s of one host. They can be compiled for, and hold no arrays.

    Call it before JAX starts, or set `JAX_PLATFORMS=cpu`: a plugin that looks for a card and finds
    none does not load.
    """
    folder = pathlib.Path(importlib.import_module(PLUGIN).__path__[0])
    # XLA's descriptions of cards are in the library, as text.
    with (folder / "xla_cuda_plugin.so").open("rb") as file:
        library = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    name = b'device_description_str: "NVIDIA H100 80GB HBM3"'
    stop = library.find(name) + len(name)
    description = library[library.rfind(b"gpu_device_info {", 0, stop) : stop].decode()
    jax.config.update("jax_platforms", "cpu")
    jax.devices()  # Loads the plugin.
    return topologies.get_topology_desc(
        platform="cuda", topology=f"1x1x{count}", target_config=description
    ).devices


def mesh(axis_type: AxisType = AxisType.Auto, /, **sizes: int) -> Mesh:
    """H100s along named axes, as in `mesh(rows=2, classes=4)`."""
    grid = np.reshape(devices(math.prod(sizes.values())), tuple(sizes.values()))
    return Mesh(grid, tuple(sizes), axis_types=(axis_type,) * len(sizes))


def array(
    shape: tuple[int, ...], dtype: Any = np.float32, sharding: NamedSharding | None = None
) -> jax.ShapeDtypeStruct:
    """An argument to compile for: by default, one that lies on a single H100."""
    sharding = sharding or NamedSharding(mesh(device=1), PartitionSpec())
    return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding)


class Instruction(NamedTuple):
    name: str
    shape: str
    opcode: str
    operands: tuple[str, ...]
    attributes: str

    @property
    def bytes(self) -> int:
        """Of its result."""
        arrays = re.findall(r"\b(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)\]", self.shape)
        return sum(
            int(bits or 8) * math.prod(map(int, re.findall(r"\d+", sizes))) // 8
            for bits, sizes in arrays
        )


class Collective(NamedTuple):
    opcode: str
    bytes: int  # What each device puts in.


@dataclasses.dataclass(frozen=True)
class Program:
    """What one device runs.

    Attributes:
        computations: The optimised HLO's instructions, by the name of their computation.
        entry: The name of the outermost one.
        memory: XLA's own account of the buffers.
    """

    computations: Mapping[str, list[Instruction]] = dataclasses.field(repr=False)
    entry: str
    memory: Any

    @classmethod
    def of(cls, compiled: jax.stages.Compiled) -> "Program":
        computations: dict[str, list[Instruction]] = {}
        for line in (compiled.as_text() or "").splitlines():
            if header := re.fullmatch(r"(ENTRY )?%(\S+) .*\{", line):
                body = computations[header[2]] = []
                if header[1]:
                    entry = header[2]
            elif parts := _LINE.fullmatch(line):
                name, shape, opcode, operands, attributes = parts.groups("")
                names = tuple(re.findall(r"%([\w.-]+)", operands))
                body.append(Instruction(name, shape, opcode, names, attributes))
        return cls(computations, entry, compiled.memory_analysis())

    @property
    def instructions(self) -> list[Instruction]:
        """All, also those inside fusions, branches and loops."""
        return [each for body in self.computations.values() for each in body]

    def called_by(self, instruction: Instruction) -> list[str]:
        """The computations that it holds: a fusion's, a loop's or its branches."""
        names = re.findall(r"%([\w.-]+)", instruction.attributes)
        return [name for name in names if name in self.computations]

    def _launches(self, computation: str) -> list[tuple[Instruction, float]]:
        """Each kernel, with the bytes that it reads and writes. Of branches, the longest counts."""
        body, launches = self.computations[computation], []
        sizes = {each.name: each.bytes for each in body}
        for each in body:
            if each.opcode in ("conditional", "call"):
                launches += max(map(self._launches, self.called_by(each)), key=len)
            elif each.opcode in ("fusion", "fusion-start"):
                fused = self.computations[self.called_by(each)[0]]
                inputs = [part for part in fused if part.opcode == "parameter"]
                read = sum(part.bytes * _fraction_read(part, fused) for part in inputs)
                launches.append((each, read + fused[-1].bytes))
            elif each.opcode not in _NO_KERNEL and not each.opcode.endswith("-done"):
                launches.append((each, sum(map(sizes.__getitem__, {*each.operands})) + each.bytes))
        return launches

    @property
    def kernels(self) -> list[Instruction]:
        """What a call launches. A loop counts as one."""
        return [kernel for kernel, _ in self._launches(self.entry)]

    @property
    def bytes_moved(self) -> float:
        """What the kernels read and write, as if there were no cache. NaN if there is a loop."""
        launches = self._launches(self.entry)
        return sum(math.nan if kernel.opcode == "while" else moved for kernel, moved in launches)

    @property
    def traffic(self) -> float:
        """`bytes_moved` over the bytes of the arguments and results."""
        least = self.memory.argument_size_in_bytes + self.memory.output_size_in_bytes
        return self.bytes_moved / least

    @property
    def temporary_bytes(self) -> int:
        return self.memory.temp_size_in_bytes

    @property
    def collectives(self) -> list[Collective]:
        found = []
        for body in self.computations.values():
            sizes = {each.name: each.bytes for each in body}
            for each in body:
                if kind := _COLLECTIVE.fullmatch(each.opcode):
                    found.append(Collective(kind[1], sum(sizes[name] for name in each.operands)))
        return found


def _fraction_read(value: Instruction, fused: list[Instruction]) -> float:
    """A fusion reads all of a value, unless it only picks from it."""

    def read_by(user: Instruction) -> float:
        if user.opcode in ("bitcast", "convert", "select"):
            return _fraction_read(user, fused)
        picks = user.opcode in _PARTIAL_READS and user.operands[0] == value.name
        return user.bytes / value.bytes if picks else 1.0

    fractions = [read_by(user) for user in fused if value.name in user.operands]
    return min(sum(fractions), 1.0) if fractions else 1.0


def compiled(function: Callable[..., Any], *arguments: Any) -> Program:
    """`function`, jitted unless it has been, for the devices that the `array`s lie on."""
    staged: Any = function if hasattr(function, "lower") else jax.jit(function)
    return Program.of(staged.lower(*arguments).compile())
