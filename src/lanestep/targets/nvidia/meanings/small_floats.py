"""The formats of 8 bits and TF32, and F2FP, which converts to and from them and pairs of 16-bit floats."""

from lanestep.lanes import floats
from lanestep.lanes.floats import BFLOAT, HALF, Format, is_nan
from lanestep.lanes.functions import clamp
from lanestep.lanes.naming import named
from lanestep.lanes.values import F32, Value, select
from lanestep.targets.nvidia.meanings.floating import NAN
from lanestep.targets.nvidia.meanings.half import narrow_bits, rectified
from lanestep.targets.nvidia.meanings.integer import packed
from lanestep.targets.nvidia.meanings.operation import Operation, meaning

E4M3, E5M2, TF32 = Format(4, 3), Format(5, 2), Format(8, 10)
BYTE_FORMATS = {"E4M3": E4M3, "E5M2": E5M2}
# E4M3 has numbers where its infinity would be. Scaled down, it is the lower half of a format with one more bit.
_WIDER, _SCALE, _LARGEST_E4M3 = Format(5, 3), 2.0**8, 448.0


@named("{format}({bits})")
def unpack_float(bits: Value, format: Format) -> Value:
    if format != E4M3:
        return floats.unpack(bits, format)
    return select(bits & 0x7F == 0x7F, NAN, floats.unpack(bits & 0x7F | (bits & 0x80) << 1, _WIDER) * _SCALE)


def _converted(op: Operation, numbers: list[Value], format: Format) -> list[Value]:
    mode, rectifies, stays_finite = op.rounding(), op.has("RELU"), op.has("SATFINITE")
    if format.bits == 8 and not stays_finite:
        raise op.unsupported("an 8-bit result without .SATFINITE")
    wide, scale, largest = (_WIDER, 1 / _SCALE, _LARGEST_E4M3) if format == E4M3 else (format, 1.0, format.largest)
    results = []
    for x in numbers:
        value = floats.round_to(x * scale if format == E4M3 else x, wide, mode)
        value = select(is_nan(x), x, clamp(value, -largest * scale, largest * scale)) if stays_finite else value
        value = rectified(value) if rectifies else value
        bits = narrow_bits(value, wide)
        results.append(bits & 0x7F | bits >> 1 & 0x80 if format == E4M3 else bits << 13 * (format == TF32))
    return results


def _half_of(op: Operation) -> Value:
    operand = op.take()
    return op.bits(operand) >> op.selector(operand, {".H1": 16}, 0)


@meaning("F2FP", "UF2FP")
def pack_floats(op: Operation) -> None:
    formats = {"F16": HALF, "BF16": BFLOAT, "TF32": TF32, **BYTE_FORMATS}
    result, target = op.take(), op.option(formats, HALF)
    op.has("F32")
    layout = op.option(
        {name: name for name in ("PACK_AB", "PACK_B", "MERGE_C", "PACK_AB_MERGE_C", "UNPACK_B", "UNPACK_B_MERGE_C")}
    )
    if layout.startswith("UNPACK"):
        source = op.option({"F16": HALF, **BYTE_FORMATS})
        word = _half_of(op) if source.bits == 8 else op.source()
        numbers = [unpack_float(word >> at, source) for at in (0, source.bits)]
    else:
        numbers = op.sources(2 if layout.startswith("PACK_AB") else 1, F32)[::-1]
    merges, width = layout.endswith("MERGE_C"), 32 if target == TF32 else target.bits
    if len(numbers) * width != (16 if merges else 32):
        raise op.unsupported(f".{layout} for this format")
    parts = _converted(op, numbers, target)
    op.put(result, packed(width, parts) | _half_of(op) << 16 if merges else packed(width, parts))
