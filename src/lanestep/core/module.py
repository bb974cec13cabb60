"""A module is one code object, and holds kernels."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from lanestep.core.arguments import Arguments, Parameter, bind
from lanestep.core.errors import HazardError, LaunchError, Location, did_you_mean, quoted
from lanestep.core.instruction import Instruction
from lanestep.core.launch import (
    DEFAULT_STEP_LIMIT,
    DefaultLaunch,
    Dimensions,
    Launch,
    LaunchResult,
    available_cores,
    dimensions,
    listed,
    whole_number,
)
from lanestep.core.target import Target


@dataclass(frozen=True)
class Finding:
    severity: Literal["error", "warning"]
    kernel: str
    address: int
    message: str
    location: Location | None = None

    def __str__(self) -> str:
        return f"{self.location or self.kernel}: {self.severity}: {self.message}"


class UnknownKernel(LaunchError, KeyError):
    pass


class Kernel(ABC):
    _GRID_LIMITS: Dimensions
    _BLOCK_LIMITS: Dimensions

    def __init__(self, name: str, parameters: Sequence[Parameter], defaults: DefaultLaunch | None) -> None:
        """Code that came from source, and only that, has `defaults`."""
        self.name = name
        self.parameters = tuple(parameters)
        self._defaults = defaults

    def __repr__(self) -> str:
        return f"<kernel {self.name}({', '.join(map(str, self.parameters))})>"

    @property
    @abstractmethod
    def instructions(self) -> Sequence[Instruction]: ...

    @abstractmethod
    def _find_hazards(self) -> list[Finding]: ...

    @abstractmethod
    def _check_resources(self, launch: Launch) -> None:
        """Raise a LaunchError for what the chip would refuse."""

    @abstractmethod
    def _emulate(self, launch: Launch, arguments: Arguments) -> LaunchResult: ...

    @abstractmethod
    def _run_on_gpu(self, launch: Launch, arguments: Arguments) -> LaunchResult: ...

    @cached_property
    def _findings(self) -> list[Finding]:
        return self._find_hazards()

    def launch(
        self,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        args: Sequence[Any] = (),
        *,
        shared: int = 0,
        offset: int | Sequence[int] = 0,
        device: str = "cpu",
        check: bool = True,
        step_limit: int = DEFAULT_STEP_LIMIT,
        threads: int | None = None,
    ) -> LaunchResult:
        """Run `grid` blocks of `block` threads. Arrays among `args` are updated in place.

        `shared` is dynamic shared memory in bytes, and `offset` OpenCL's global offset.
        On the emulator, `step_limit` bounds the instructions that the
        waves of any one block may run, and `threads` the host threads that run blocks (default: one for each core).
        """
        if device not in ("cpu", "gpu"):
            raise LaunchError(f"the device is 'cpu' or 'gpu', not {device!r}")
        launch = Launch(
            dimensions(grid, "grid", self._GRID_LIMITS),
            dimensions(block, "block", self._BLOCK_LIMITS),
            whole_number(shared, "the size of shared memory", 0, 2**31),
            whole_number(step_limit, "the step limit", 1, 2**62),
            available_cores() if threads is None else whole_number(threads, "the number of threads", 1, 1024),
            max(len(listed(grid)), len(listed(block))),
            dimensions(offset, "offset", (2**63,) * 3, 0),
        )
        self._check_resources(launch)
        arguments = bind(self.name, self.parameters, args)
        if check and self._defaults is not None:
            errors = [finding for finding in self._findings if finding.severity == "error"]
            if errors:
                more = f" (and {len(errors) - 1} more: see lanestep check)" if errors[1:] else ""
                raise HazardError(errors[0].message + more, errors[0].location)
        try:
            return self._emulate(launch, arguments) if device == "cpu" else self._run_on_gpu(launch, arguments)
        finally:
            arguments.write_back()


class Module(ABC):
    target: Target
    kernels: Mapping[str, Kernel]

    def __repr__(self) -> str:
        return f"<{self.target.name} module: {', '.join(self.kernels)}>"

    def __getitem__(self, name: str) -> Kernel:
        if name not in self.kernels:
            hint = did_you_mean(str(name), self.kernels) or f"; there is {', '.join(self.kernels) or 'none'}"
            raise UnknownKernel(f"no kernel is named {quoted(str(name))}{hint}")
        return self.kernels[name]

    @abstractmethod
    def binary(self) -> bytes:
        """The code object, as the vendor's driver loads it."""

    @abstractmethod
    def text(self, *, control: bool = True, kernel: str | None = None) -> str:
        """A listing that assembles again. Without `control`, the control codes are left to the assembler."""

    def check(self) -> list[Finding]:
        return [finding for kernel in self.kernels.values() for finding in kernel._findings]
