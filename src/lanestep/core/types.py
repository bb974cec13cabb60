"""The element types of parameters and data."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class ScalarType:
    name: str
    dtype: np.dtype[Any]  # how it is stored; NumPy has no bf16, so that is its bits

    @property
    def size(self) -> int:
        return self.dtype.itemsize

    @property
    def is_float(self) -> bool:
        return "f" in self.name

    @property
    def is_bits(self) -> bool:
        """Whether this says only the size, as a cubin does."""
        return self.name[0] == "b" and not self.is_float

    def store(self, values: Any) -> Array:
        """Numbers in this type. Raises ValueError where an integer type cannot hold one."""
        numbers = np.asarray(values)
        with np.errstate(all="ignore"):
            if self.name == "bf16":
                bits = numbers.astype(np.float32).view(np.uint32)
                rounded = (bits + np.uint32(0x7FFF) + (bits >> 16 & 1)) >> 16
                return np.where(np.isnan(numbers.astype(np.float32)), 0x7FFF, rounded).astype(np.uint16)
            if not self.is_float and numbers.size:
                limits = np.iinfo(self.dtype)
                if numbers.dtype.kind == "f" and np.any(numbers != np.floor(numbers)):
                    raise ValueError(f"{self.name} holds whole numbers only")
                for extreme in (np.min(numbers), np.max(numbers)):
                    if not np.isfinite(float(extreme)) or not limits.min <= int(extreme) <= limits.max:
                        raise ValueError(
                            f"{extreme} does not fit {self.name}, which holds {limits.min} to {limits.max}"
                        )
            return numbers.astype(self.dtype)

    def numbers(self, stored: Array) -> Array:
        """The inverse of `store`."""
        return (stored.view(np.uint16).astype(np.uint32) << 16).view(np.float32) if self.name == "bf16" else stored


TYPES = {
    name: ScalarType(name, np.dtype("u2" if name == "bf16" else f"{name[0].replace('b', 'u')}{int(name[1:]) // 8}"))
    for name in "i8 i16 i32 i64 u8 u16 u32 u64 f16 bf16 f32 f64 b8 b16 b32 b64".split()
}


def type_of(dtype: np.dtype[Any]) -> ScalarType | None:
    return next((found for found in TYPES.values() if found.dtype == dtype), None)


OPENCL_TYPES = {
    "char": "i8", "uchar": "u8", "short": "i16", "ushort": "u16", "int": "i32", "uint": "u32", "long": "i64",
    "ulong": "u64", "half": "f16", "float": "f32", "double": "f64",
}  # fmt: skip
