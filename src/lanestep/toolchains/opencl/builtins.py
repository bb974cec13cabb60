"""The source of OpenCL's built-in functions, for every type, vector width and address space."""

import re
from collections.abc import Iterator
from itertools import product

from lanestep.core.pi import two_over_pi
from lanestep.toolchains.opencl.formulas import (
    FLOATS,
    INTEGER_BITS,
    INTEGERS,
    NUMBERS,
    RULES,
    SIGNED,
    TESTS,
    TWO_RESULTS,
)

_WIDTHS = (2, 3, 4, 8, 16)
_WRITABLE = ("__global", "__local", "__private")
_TYPE = "(u?(?:char|short|int|long)|half|float|double)(2|3|4|8|16)?"

_ROUNDINGS = {"e": "rint", "p": "ceil", "n": "floor"}
_ALWAYS = [
    "__BUILTIN size_t get_global_size(uint d) { return get_num_groups(d) * get_local_size(d); }",
    "__BUILTIN size_t get_global_id(uint d) {",
    "  return get_group_id(d) * get_local_size(d) + get_local_id(d) + get_global_offset(d); }",
    "__BUILTIN void wait_group_events(int count, event_t* events) { barrier(CLK_LOCAL_MEM_FENCE); }",
    "__BUILTIN void prefetch(const __global void* p, size_t count) {}",
    *(f"__BUILTIN void {prefix}_mem_fence(uint flags) {{ mem_fence(flags); }}" for prefix in ("read", "write")),
]

_ATOMICS = ("add", "sub", "min", "max", "and", "or", "xor")


def _bits(type: str) -> int:
    return {"half": 16, "float": 32, "double": 64}.get(type) or INTEGER_BITS[type.removeprefix("u")]


def _integer(bits: int, signed: bool) -> str:
    name = next((name for name, size in INTEGER_BITS.items() if size == bits), "__int128")
    return name if signed else "u" + name if bits < 128 else "unsigned " + name


def _function(result: str, name: str, parameters: str, value: str) -> str:
    return f"__BUILTIN {result} {name}({parameters}) {{ return {value}; }}"


def _spread(name: str, result: str, parameters: list[list[str]], scalars: bool) -> Iterator[str]:
    """The vector overloads of a scalar function."""
    rows = [(type, parameter, not (scalars and parameter.isupper())) for type, parameter in parameters]
    for width in map(str, _WIDTHS):
        declared = ", ".join(f"{type}{width * widens} {parameter}" for type, parameter, widens in rows)
        arguments = (", ".join(word + f".s{at:x}" * widens for _, word, widens in rows) for at in range(int(width)))
        calls = ", ".join(f"{name}({found})" for found in arguments)
        yield _function(result + width, name, declared, f"({result}{width})({calls})")


def _elementwise(name: str, type: str, signature: str, value: str) -> Iterator[str]:
    words = {
        "T": type,
        "U": _integer(_bits(type), False),
        "W": _integer(2 * _bits(type), type[0] != "u"),
        "BITS": str(_bits(type)),
    }
    signature, value = (re.sub(r"\b(T|U|W|BITS)\b", lambda word: words[word[0]], text) for text in (signature, value))
    value = re.sub(r"\$(\w+)", r"__builtin_\1" + {"float": "f", "half": "f16"}.get(type, ""), value)
    result, declared = signature.split(": ")
    parameters = [parameter.split() for parameter in declared.split(", ")]
    yield _function(result, name, declared, value)
    for scalars in {False, any(parameter.isupper() for _, parameter in parameters)}:
        yield from _spread(name, result, parameters, scalars)


def _conversion(name: str, target: str, width: str, saturates: bool, rounding: str | None) -> Iterator[str]:
    if target not in INTEGERS and rounding not in (None, "e"):
        return  # not offered, so that the compiler says so
    for source in (*NUMBERS, "half"):
        value = (
            "x"
            if source in INTEGERS or target not in INTEGERS
            else f"__builtin_{_ROUNDINGS.get(rounding or '', 'trunc')}((double)x)"
        )
        if saturates:
            low, high = (
                (-(2 ** (_bits(target) - 1)), 2 ** (_bits(target) - 1) - 1)
                if target[0] != "u"
                else (0, 2 ** _bits(target) - 1)
            )
            wide = f"(__int128){value}" if source in INTEGERS else value
            least, most = f"({low + 1}L - 1)", f"{high}UL"
            bounded = f"{wide} <= {least} ? ({target}){least} : {wide} >= {most} ? ({target}){most} : ({target}){value}"
            value = f"x != x ? ({target})0 : {bounded}"
        yield f"__BUILTIN {target} __{name}({source} x) {{ return {value}; }}"
        parts = ", ".join(f"__{name}(x.s{at:x})" for at in range(int(width))) if width else f"__{name}(x)"
        yield f"__BUILTIN {target}{width} {name}({source}{width} x) {{ return ({target}{width})({parts}); }}"


def _atomic(name: str, operation: str) -> Iterator[str]:
    order = "__ATOMIC_RELAXED"
    forms = {
        **{found: (", T x", f"return __atomic_fetch_{found}(p, x, {order});") for found in _ATOMICS},
        "inc": ("", f"return __atomic_fetch_add(p, 1, {order});"),
        "dec": ("", f"return __atomic_fetch_sub(p, 1, {order});"),
        "xchg": (", T x", f"return __atomic_exchange_n(p, x, {order});"),
        "cmpxchg": (", T expected, T x", "return __sync_val_compare_and_swap(p, expected, x);"),
    }
    for space in ("__global", "__local") if operation in forms else ():
        if operation == "xchg":
            exchange = f"__atomic_exchange_n((volatile {space} int*)p, __builtin_astype(x, int), {order})"
            yield _function(
                "float", name, f"volatile {space} float* p, float x", f"__builtin_astype({exchange}, float)"
            )
        for type in ("int", "uint", "long", "ulong"):
            yield re.sub(
                r"\bT\b",
                type,
                f"__BUILTIN T {name}(volatile {space} T* p{forms[operation][0]}) {{ {forms[operation][1]} }}",
            )


def _vector_access(name: str, direction: str, of_halves: bool, width: int) -> Iterator[str]:
    for type in ("float",) if of_halves else (*NUMBERS, "half"):
        whole, stored = f"{type}{width}" if width > 1 else type, "half" if of_halves else type
        items = [(f"p[{width} * index + {at}]", f"x.s{at:x}" if width > 1 else "x") for at in range(width)]
        for space in (*_WRITABLE, *["__constant"] * (direction == "load")):
            if direction == "load":
                value = f"({whole})({', '.join(item for item, _ in items)})"
                yield _function(whole, name, f"size_t index, const {space} {stored}* p", value)
            else:
                stores = " ".join(f"{item} = {part};" for item, part in items)
                yield f"__BUILTIN void {name}({whole} x, size_t index, {space} {stored}* p) {{ {stores} }}"


def _whole_vector(name: str) -> Iterator[str]:
    """Functions that do not work item by item, or whose truth differs between scalars and vectors."""
    for width in ("", *map(str, _WIDTHS)):
        items = [f".s{at:x}" for at in range(int(width))] if width else [""]
        for type in NUMBERS if name == "select" else SIGNED if name in ("any", "all") else FLOATS:
            whole, dot = type + width, " + ".join(f"x{item} * y{item}" for item in items)
            if name == "select":
                conditions = (_integer(_bits(type), signed) + width for signed in (True, False))
                yield from (
                    f"__BUILTIN {whole} select({whole} x, {whole} y, {found} z) {{ return z ? y : x; }}"
                    for found in conditions
                )
            elif name in ("any", "all"):
                signs = (" | " if name == "any" else " & ").join("x" + item for item in items)
                yield _function("int", name, f"{whole} x", f"({signs}) < 0")
            elif name in TESTS:
                mask, others = _integer(_bits(type), True) + width, f", {whole} y" * (" y" in TESTS[name])
                yield _function(mask if width else "int", name, f"{whole} x{others}", TESTS[name].replace("$S", mask))
            elif name == "cross":
                if width in ("3", "4"):
                    value = f"({whole})(x.yzx * y.zxy - x.zxy * y.yzx{', 0' * (width == '4')})"
                    yield _function(whole, name, f"{whole} x, {whole} y", value)
            elif len(items) <= 4:
                size = f"__builtin_sqrt({dot.replace('x', '(double)x').replace('y', 'x')})"
                forms = {
                    "dot": (type, f", {whole} y", dot),
                    "length": (type, "", size),
                    "normalize": (whole, "", f"{size} == 0 ? x : x / ({type}){size}"),
                }
                forms["distance"] = (type, f", {whole} y", f"x -= y, {size}")
                result, others, value = forms[name.removeprefix("fast_")]
                yield _function(result, name, f"{whole} x{others}", value)


def _two_results(name: str) -> Iterator[str]:
    first, second_type, second = TWO_RESULTS[name]
    for type in FLOATS:
        yield from _elementwise(f"__first_{name}", type, "T: T x", first)
        yield from _elementwise(f"__second_{name}", type, f"{second_type}: T x", second)
        for width, space in product(("", *_WIDTHS), _WRITABLE):
            parameters = f"{type}{width} x, {space} {second_type.replace('T', type)}{width}* p"
            yield _function(f"{type}{width}", name, parameters, f"*p = __second_{name}(x), __first_{name}(x)")


def _shuffle(name: str) -> Iterator[str]:
    for type, width, picks in product(NUMBERS, (2, 4, 8, 16), (2, 4, 8, 16)):
        sources, item = f"{type}{width} x", f"x[mask.s@ % {width}]"
        if name == "shuffle2":
            sources, item = f"{sources}, {type}{width} y", f"(mask.s@ & {width} ? y : x)[mask.s@ % {width}]"
        items = ", ".join(item.replace("@", f"{at:x}") for at in range(picks))
        parameters = f"{sources}, {_integer(_bits(type), False)}{picks} mask"
        yield _function(f"{type}{picks}", name, parameters, f"({type}{picks})({items})")


def _group_copy(name: str) -> Iterator[str]:
    """The block's threads share the copying, so that waiting for it is a barrier."""
    thread = "get_local_id(0) + get_local_size(0) * (get_local_id(1) + get_local_size(1) * get_local_id(2))"
    loop = f"for (size_t i = {thread}; i < n; i += get_local_size(0) * get_local_size(1) * get_local_size(2))"
    stride, far = (", size_t stride", "i * stride") if "strided" in name else ("", "i")
    ways = [("__local", "__global", f"to[i] = from[{far}]"), ("__global", "__local", f"to[{far}] = from[i]")]
    for type, width, (to, source, copy) in product(NUMBERS, ("", *_WIDTHS), ways):
        parameters = f"{to} {type}{width}* to, const {source} {type}{width}* from, size_t n{stride}, event_t event"
        yield f"__BUILTIN event_t {name}({parameters}) {{ {loop} {copy}; return event; }}"


def _definition(name: str) -> Iterator[str]:
    for types, signature, value in RULES.get(name, ()):
        for type in types:
            yield from _elementwise(name, type, signature, value)
    if match := re.fullmatch(f"as_{_TYPE}", name):
        yield f"#define {name}(x) __builtin_astype((x), {name[3:]})"
    elif match := re.fullmatch(f"convert_{_TYPE}(_sat)?(?:_rt([ezpn]))?", name):
        yield from _conversion(name, match[1], match[2] or "", bool(match[3]), match[4])
    elif match := re.fullmatch(r"atom(?:ic)?_([a-z]+)", name):
        yield from _atomic(name, match[1])
    elif match := re.fullmatch(r"v(load|store)(_half)?(2|3|4|8|16)?", name):
        yield from _vector_access(name, match[1], bool(match[2]), int(match[3] or 1))
    elif name in TWO_RESULTS:
        yield from _two_results(name)
    elif name in ("async_work_group_copy", "async_work_group_strided_copy"):
        yield from _group_copy(name)
    elif name in ("shuffle", "shuffle2"):
        yield from _shuffle(name)
    elif name in ("select", "any", "all", "cross", *TESTS) or re.fullmatch(
        "dot|(fast_)?(length|normalize|distance)", name
    ):
        yield from _whole_vector(name)


def _two_over_pi() -> str:
    words = (hex(two_over_pi(64 * index) % 2**64) for index in range(21))
    return f"static __constant ulong __TWO_OVER_PI[] = {{{', '.join(words)}}};"


def definitions(names: set[str]) -> str:
    """Those of `names` that are built-in functions."""
    lines = [line for name in sorted(names) for line in _definition(name)]
    needs_maths = any(re.search(r"\b__(exp|log|sin|cos|tan|atan|asinh|pow|fmod)", line) for line in lines)
    return "\n".join([*_ALWAYS, *[_two_over_pi(), '#include "maths.h"'] * needs_maths, *lines]) + "\n"
