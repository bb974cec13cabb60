"""Run a kernel from text: the default launch in its file, and the command line's options, which win over it."""

import io
import re
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lanestep.core.arguments import Local, Parameter
from lanestep.core.errors import LaunchError, Location, ParseError, did_you_mean, plural, quoted
from lanestep.core.files import read_file, write_atomically
from lanestep.core.launch import DefaultArgument, DefaultLaunch, Expectation, Formula
from lanestep.core.module import Kernel, Module
from lanestep.core.png import check_picture, png_of
from lanestep.core.types import TYPES, Array, ScalarType, type_of
from lanestep.source.arrays import evaluate_array, stored_as, widened
from lanestep.source.declarations import checked_shape, scalar_type
from lanestep.source.expressions import MAX_ELEMENTS, NAME, Lookup, evaluate, evaluate_integer, split_top_level

_NAMED = re.compile(rf"({NAME})=(?!=)(.*)", re.DOTALL)
_TYPED = re.compile(r"([A-Za-z]+\d+)?(?:\[([^]]*)\])?(?::(.+))?", re.DOTALL)
_ARRAY_FILE = re.compile(r"(.+\.(?:npy|npz|bin))(?::(\w+))?", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class Verdict:
    name: str
    size: int
    wrong: int
    message: str
    location: Location


def choose_kernel(module: Module, name: str | None) -> Kernel:
    if name is not None:
        return module[name]
    ready = [kernel for kernel in module.kernels.values() if kernel._defaults and kernel._defaults.options]
    candidates = ready or list(module.kernels.values())
    if len(candidates) != 1:
        raise LaunchError(
            f"pick a kernel with --kernel: {', '.join(module.kernels)}" if candidates else "there is no kernel"
        )
    return candidates[0]


def default_shape(kernel: Kernel, name: str, given: str | None) -> Any:
    """The block or the size of shared memory, or None if nothing says. It makes just the arguments that this needs."""
    if given is None and name not in (kernel._defaults.options if kernel._defaults else ()):
        return None
    return Run(kernel, complete=False).option(name, given)


def _load_array(path: str, key: str | None) -> Array:
    data = read_file(path)
    if path.lower().endswith(".bin"):
        return np.frombuffer(bytearray(data), np.uint8)
    try:
        loaded = np.load(io.BytesIO(data))
        if isinstance(loaded, np.ndarray):
            return loaded
        if (key is None and len(loaded) != 1) or (key is not None and key not in loaded):
            raise LaunchError(
                f"name one of its arrays, as in FILE.npz:NAME; it has {', '.join(loaded)}", Location(path)
            )
        return np.asarray(loaded[key or next(iter(loaded))])
    except (ValueError, OSError, EOFError, MemoryError, zipfile.BadZipFile):
        raise LaunchError("this is no NumPy file of plain numbers", Location(path)) from None


def element_type(parameter: Parameter, value: Array) -> ScalarType | None:
    return parameter.type if parameter.type and parameter.type.dtype == value.dtype else type_of(value.dtype)


class Run:
    """The values for one launch. `arguments` are as on the command line: VALUE, or NAME=VALUE."""

    def __init__(self, kernel: Kernel, arguments: Sequence[str] = (), complete: bool = True) -> None:
        self.kernel = kernel
        self.defaults = kernel._defaults or DefaultLaunch()
        self.parameters = {parameter.name: parameter for parameter in kernel.parameters}
        self.given = self._by_name(arguments) if complete else {}
        self._values: dict[str, Any] = {}
        self._underway: list[str] = []
        self.values = {name: self._value(name) for name in self.parameters if complete}
        # Formulas of the inputs, so they are computed before the kernel changes any.
        expectations = self.defaults.expectations if complete and not self.given else ()
        self.expected = [(found, self._expected(found)) for found in expectations]

    def _by_name(self, arguments: Sequence[str]) -> dict[str, str]:
        named = [match for text in arguments if (match := _NAMED.fullmatch(text))]
        given: dict[str, str] = {}
        for name, value in (match.groups() for match in named):
            if name in given or name not in self.parameters:
                problem = "is given twice" if name in given else f"is not among ({', '.join(self.parameters)})"
                raise LaunchError(f"the argument {quoted(name)} {problem}")
            given[name] = value
        free, unnamed = (
            [name for name in self.parameters if name not in given],
            [t for t in arguments if not _NAMED.fullmatch(t)],
        )
        missing = [
            name for name in free[len(unnamed) :] if name not in (*self.defaults.arguments, *self.defaults.derived)
        ]
        if len(unnamed) > len(free) or missing:
            signature = f"{self.kernel.name}({', '.join(map(str, self.kernel.parameters))})"
            hint = (
                f"; give {missing[0]} with --arg, as in --arg data.npy, --arg 'f32[1024]' or --arg i32:7"
                if missing
                else ""
            )
            raise LaunchError(
                f"{signature} takes {plural(len(self.parameters), 'argument')}, but got {len(arguments)}{hint}"
            )
        return given | dict(zip(free, unnamed, strict=False))

    def _lookup(self, formula: Formula) -> Lookup:
        def lookup(name: str) -> Any:
            if name in formula.constants:
                return formula.constants[name]
            if name not in self.parameters:
                raise ParseError(
                    f"unknown name {quoted(name)}{did_you_mean(name, [*self.parameters, *formula.constants])}"
                )
            value = np.asarray(self._value(name))
            type = element_type(self.parameters[name], value)
            numbers = widened(type.numbers(value)) if type else value
            return numbers if numbers.ndim else numbers.item()

        return lookup

    def _array(self, formula: Formula, shape: tuple[int, ...]) -> Array:
        return evaluate_array(
            formula.text, shape, self._lookup(formula), frozenset([*self.parameters, *formula.constants])
        )

    def _from_formulas(self, type: ScalarType, argument: DefaultArgument) -> Any:
        sizes = []
        for size in argument.shape:
            with size.blamed():
                sizes.append(evaluate_integer(size.text, self._lookup(size), "an array's size", 0, MAX_ELEMENTS))
                checked_shape(sizes)
        if argument.value is None:
            return np.zeros(sizes, type.dtype)
        with argument.value.blamed():
            return stored_as(type, self._array(argument.value, tuple(sizes)), argument.value.text)[()]

    def _from_text(self, parameter: Parameter, text: str) -> Any:
        if file := _ARRAY_FILE.fullmatch(text):
            array = _load_array(file[1], file[2])
            is_struct = parameter.type is None and parameter.size != 8 and array.nbytes == parameter.size
            return array.tobytes() if is_struct else array if array.ndim else array[()]
        if parameter.local:
            return Local(
                evaluate_integer(
                    text.removeprefix("local:"),
                    self._lookup(Formula(text, Location("--arg"), {})),
                    "a size in bytes",
                    0,
                    2**31,
                )
            )
        if text == "null":
            return None
        match = _TYPED.fullmatch(text)
        type_name, shape, value = match.groups() if match and (match[2] or match[3]) else (None, None, text)
        type = scalar_type(type_name) if type_name else parameter.type
        if type is None or (parameter.pointer and not shape):
            example = (
                "'f32[1024]', 'f32[1024]:i*2' or data.npy"
                if shape or parameter.pointer
                else f"i{8 * parameter.size}:{text}"
            )
            raise LaunchError(f"--arg {quoted(text)} does not say enough for {parameter}; write it like {example}")
        where = Location(f"--arg {quoted(text)}")
        sizes = tuple(Formula(size, where, {}) for size in split_top_level(shape or ""))
        return self._from_formulas(type, DefaultArgument(sizes, Formula(value, where, {}) if value else None))

    def _value(self, name: str) -> Any:
        if name in self._underway:
            raise ParseError(f"the value of {name} depends on itself")
        if len(self._underway) > 4:
            raise ParseError("arguments may depend on each other at most 4 deep")
        if name not in self._values:
            self._underway.append(name)
            parameter = self.parameters[name]
            if name in self.given:
                self._values[name] = self._from_text(parameter, self.given[name])
            elif name not in self.defaults.arguments and name in self.defaults.derived:
                self._values[name] = self.defaults.derived[name](self._value)
            elif name not in self.defaults.arguments:
                raise LaunchError(f"the value of {name} is not known")
            else:
                self._values[name] = self._from_formulas(parameter.type or TYPES["u8"], self.defaults.arguments[name])
            self._underway.pop()
        return self._values[name]

    def option(self, name: str, given: str | None) -> Any:
        """The grid, the block or the size of shared memory."""
        if given is not None:
            sizes = given.strip("()[] ") if name != "shared" else given
            sizes = sizes.replace("x", ",") if re.fullmatch(r"[1-9]\d*(x\d+)+", sizes) else sizes
            formula = Formula(f"[{sizes}]" if "," in sizes else given, Location(f"--{name}"), {})
        elif name in self.defaults.options:
            formula = self.defaults.options[name]
        elif name in self.defaults.derived:
            return self.defaults.derived[name](self._value)
        elif name == "shared":
            return 0
        else:
            raise LaunchError(f"the {name} of {self.kernel.name} is not known; give it with --{name}")
        with formula.blamed():
            return evaluate(formula.text, self._lookup(formula))

    def _expected(self, expectation: Expectation) -> Array:
        with expectation.value.blamed():
            return np.array(self._array(expectation.value, self.values[expectation.name].shape))

    def verdicts(self) -> list[Verdict]:
        return [self._verdict(expectation, values) for expectation, values in self.expected]

    def _verdict(self, expectation: Expectation, wanted: Array) -> Verdict:
        name = expectation.name
        type = self.parameters[name].type or TYPES["u8"]
        with np.errstate(all="ignore"):
            actual = type.numbers(self.values[name])
            if type.is_float:
                wanted = type.numbers(type.store(wanted))
            elif wanted.dtype.kind in "iu":
                wanted = wanted.astype(type.dtype)  # integers wrap, as they do in the kernel
            right = (actual == wanted) | (np.isnan(actual) & np.isnan(wanted.astype(float)))
            if expectation.tolerance:
                right |= np.isclose(
                    actual.astype(float), wanted.astype(float), expectation.tolerance, expectation.tolerance
                )
        wrong = np.argwhere(~right)
        message = f"{name} is as expected ({plural(actual.size, 'value')})"
        if len(wrong):
            at = tuple(wrong[0].tolist())
            tally = f"{len(wrong):,} of {plural(actual.size, 'value')} wrong"
            message = f"{name}{list(at)} is {actual[at]!s}, expected {wanted[at]!s} ({tally})"
        return Verdict(name, actual.size, len(wrong), message, expectation.value.location)

    @property
    def arrays(self) -> Mapping[str, Array]:
        return {name: value for name, value in self.values.items() if isinstance(value, np.ndarray)}

    def saved_by(self, text: str) -> tuple[str | None, str]:
        """Which array a --save names, or None for all, and the path."""
        match = _NAMED.fullmatch(text)
        if match and match[1] in self.arrays:
            if match[2].lower().endswith(".png"):
                check_picture(match[1], self.arrays[match[1]])
            return match[1], match[2]
        pictures = [name for name, it in self.arrays.items() if it.ndim == 3]
        if not match and text.lower().endswith(".png") and pictures:
            return self.saved_by(f"{pictures[-1]}={text}")
        if match or not text.lower().endswith(".npz"):
            raise LaunchError(
                f"--save takes FILE.npz for all arrays, or NAME=FILE.npy or .png for one of: {', '.join(self.arrays)}"
            )
        return None, text

    def save(self, name: str | None, path: str) -> None:
        stream = io.BytesIO()
        if path.lower().endswith(".npz"):
            with zipfile.ZipFile(stream, "w") as archive:  # np.savez would mistake an array named `file` for its option
                for key in [name] if name else self.arrays:
                    with archive.open(key + ".npy", "w", force_zip64=True) as member:
                        np.save(member, self.arrays[key])
        elif path.lower().endswith(".npy"):
            np.save(stream, self.arrays[str(name)])
        elif path.lower().endswith(".png"):
            stream.write(png_of(self.arrays[str(name)][:: -1 if self.kernel._is_bottom_up else 1]))
        else:
            stream.write(self.arrays[str(name)].tobytes())
        write_atomically(path, stream.getvalue())
