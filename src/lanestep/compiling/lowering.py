"""SPIR-V's Kernel flavour to machine code: by Intel's compiler, and for the others by way of LLVM."""

from dataclasses import replace

from lanestep.compiling import variants
from lanestep.compiling.languages import OPENCL, Job
from lanestep.core.errors import UnsupportedError
from lanestep.core.module import Module
from lanestep.targets.amd.processors import PROCESSORS
from lanestep.targets.intel.platforms import PLATFORMS
from lanestep.targets.spirv.module import SpirvModule
from lanestep.toolchains import intel, spirv_llvm


def is_shader(module: Module) -> bool:
    return isinstance(module, SpirvModule) and any(it.model != "Kernel" for it in module._declared.entry_points)


def lowered(module: Module, arch: str) -> Module:
    """Its kernels keep their parameters' names and types, and their default launch."""
    assert isinstance(module, SpirvModule)
    if is_shader(module):
        raise UnsupportedError(f"a shader runs as spirv, not as {arch}; lanestep compile lists what it becomes on AMD")
    if module._complaint:
        raise module._complaint
    if arch in PLATFORMS:
        from lanestep.targets.intel.module import IntelModule

        made: Module = IntelModule(intel.compile_spirv(module.binary(), PLATFORMS[arch].device))
    else:
        modes = (name for it in module._declared.modes.values() for name in it)
        for mode in (it for it in modes if it in ("DenormFlushToZero", "RoundingModeRTZ")):
            raise UnsupportedError(f"the execution mode {mode} would be lost on the way to {arch}")
        text, bitcode = spirv_llvm.translated(module.binary(), arch in PROCESSORS)
        made = variants.compile_variant(Job(OPENCL, text, module._file, linked=bitcode), arch, None, None)
        made._origin = None
    for name, kernel in made.kernels.items():
        if (own := module.kernels.get(name)) and len(own.parameters) == len(kernel.parameters):
            pairs = zip(own.parameters, kernel.parameters, strict=True)
            kernel.parameters = tuple(replace(it, offset=place.offset, size=place.size) for it, place in pairs)
            kernel._defaults = own._defaults
    return made
