"""What SPIR-V's instructions do, but for those of control flow."""

from lanestep.core.errors import UnsupportedError
from lanestep.targets.spirv.binary import Op
from lanestep.targets.spirv.meanings import composites, functions, groups, memory, printing, scalars  # noqa: F401
from lanestep.targets.spirv.meanings.rules import MEANINGS
from lanestep.targets.spirv.values import NO_IMAGES, Values


def apply(values: Values, op: Op) -> None:
    if op.name not in MEANINGS:
        raise UnsupportedError(NO_IMAGES if "Image" in op.name else f"{op.name} has no meaning yet")
    MEANINGS[op.name](values, op)
