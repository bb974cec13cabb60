"""A cubin as a Module, whether it was read or assembled."""

import contextlib
import math
from collections.abc import Sequence
from functools import cached_property

from lanestep.core.arguments import Arguments
from lanestep.core.errors import DecodeError, LaunchError, Location, UnsupportedError
from lanestep.core.launch import Launch, LaunchResult
from lanestep.core.module import Finding, Kernel, Module
from lanestep.engine.program import Program
from lanestep.source.declarations import aligned
from lanestep.targets.nvidia import emulation, listing, machine
from lanestep.targets.nvidia.assembler.kernel import Assembled
from lanestep.targets.nvidia.assembler.padding import unpadded_size
from lanestep.targets.nvidia.cubin.image import Image, KernelImage
from lanestep.targets.nvidia.driver import GpuModule
from lanestep.targets.nvidia.encoding.codec import SassInstruction, decode_bytes
from lanestep.targets.nvidia.encoding.forms import WORD_BYTES
from lanestep.targets.nvidia.hazards.findings import find_problems
from lanestep.targets.nvidia.hazards.search import Code
from lanestep.targets.nvidia.target import SassTarget


class SassKernel(Kernel):
    _GRID_LIMITS, _BLOCK_LIMITS = machine.GRID_LIMITS, machine.BLOCK_LIMITS

    def __init__(self, module: "SassModule", image: KernelImage, source: Assembled | None) -> None:
        super().__init__(image.name, image.parameters, source and source.defaults)
        self._module, self._image, self._table = module, image, module.target._table
        self._locations = source.locations if source else []

    def _decode(self, address: int) -> SassInstruction:
        return decode_bytes(self._table, self._image.code[address : address + WORD_BYTES], address)

    @cached_property
    def _code(self) -> list[SassInstruction | None]:
        code: list[SassInstruction | None] = [None] * (len(self._image.code) // WORD_BYTES)
        for index in range(len(code)):
            with contextlib.suppress(DecodeError):
                code[index] = self._decode(index * WORD_BYTES)
        return code

    @property
    def instructions(self) -> Sequence[SassInstruction]:
        """All of them, with the padding at the end. Raises DecodeError if a word is none."""
        return [found or self._decode(index * WORD_BYTES) for index, found in enumerate(self._code)]

    @cached_property
    def _length(self) -> int:
        return unpadded_size(self._table, self._image.code) // WORD_BYTES

    def _location(self, index: int) -> Location | None:
        return self._locations[index] if index < len(self._locations) else None

    def _describe(self, address: int) -> tuple[str, Location | None]:
        return str(self._code[address // WORD_BYTES] or ".raw"), self._location(address // WORD_BYTES)

    def _find_hazards(self) -> list[Finding]:
        def place(index: int) -> str:
            location = self._location(index)
            return f"line {location.line}" if location else f"at {index * WORD_BYTES:#06x}"

        problems = find_problems(
            Code(self._code[: self._length]), self._length, self._table.arch, self._image.registers, place
        )
        return [
            Finding(severity, self.name, at * WORD_BYTES, message, self._location(at))
            for severity, at, message in problems
        ]

    def _check_resources(self, launch: Launch) -> None:
        image, threads = self._image, launch.block_threads
        # Registers go to warps in eights, and the four quarters of the file each serve whole warps.
        warps = machine.BLOCK_REGISTERS // 4 // (aligned(max(image.registers, 1), 8) * machine.WARP_SIZE) * 4
        limits = {
            "": machine.MAX_BLOCK_THREADS,
            f" with {image.registers} registers each": warps * machine.WARP_SIZE,
            " by its launch bounds": math.prod(image.max_threads) if image.max_threads else threads,
        }
        for reason, limit in limits.items():
            if threads > limit:
                raise LaunchError(f"a block of {self.name} may have at most {limit:,} threads{reason}, not {threads:,}")
        if any(launch.offset):
            raise LaunchError("CUDA kernels have no global offset")
        if image.required_threads and launch.block != image.required_threads:
            raise LaunchError(f"{self.name} needs blocks of {image.required_threads} threads, not {launch.block}")
        if image.shared + launch.shared > machine.MAX_SHARED:
            total = image.shared + launch.shared
            raise LaunchError(
                f"a block may have {machine.MAX_SHARED:,} bytes of shared memory, and this needs {total:,}"
            )

    @cached_property
    def _program(self) -> Program:
        if self._image.obstacle:
            raise UnsupportedError(f"{self.name} cannot be emulated yet: {self._image.obstacle}")
        return emulation.link(self._code[: self._length], self._describe, self._module._loaded)

    def _emulate(self, launch: Launch, arguments: Arguments) -> LaunchResult:
        return emulation.emulate(self._program, self._image, self._module._loaded, launch, arguments)

    def _run_on_gpu(self, launch: Launch, arguments: Arguments) -> LaunchResult:
        return self._module._on_gpu.launch(self.name, self.parameters, self._image.shared, launch, arguments)


class SassModule(Module):
    target: SassTarget
    kernels: dict[str, SassKernel]

    def __init__(self, target: SassTarget, image: Image, cubin: bytes, sources: Sequence[Assembled] = ()) -> None:
        self.target, self._image, self._cubin = target, image, cubin
        by_name = {source.image.name: source for source in sources}
        self.kernels = {kernel.name: SassKernel(self, kernel, by_name.get(kernel.name)) for kernel in image.kernels}

    @cached_property
    def _loaded(self) -> emulation.LoadedModule:
        return emulation.LoadedModule(self._image)

    @cached_property
    def _on_gpu(self) -> GpuModule:
        return GpuModule(self._cubin, self._image.arch)

    def binary(self) -> bytes:
        return self._cubin

    def text(self, *, control: bool = True, kernel: str | None = None) -> str:
        lines = list(listing.module_lines(self._image))
        for found in self.kernels.values() if kernel is None else [self.kernels[self[kernel].name]]:
            lines += ["", *listing.kernel_lines(self.target._table, found._image, found._code, control)]
        return "\n".join(lines) + "\n"
