"""The source of OpenCL's built-in functions. Each is written once, for a scalar type T, and spread over vectors."""

import re
from collections.abc import Iterator

from lanestep.targets.amd.pi import two_over_pi

_BITS = {"char": 8, "short": 16, "int": 32, "long": 64}
_SIGNED = tuple(_BITS)
_INTEGERS = (*_SIGNED, *("u" + name for name in _SIGNED))
_FLOATS = ("float", "double")
_NUMBERS = (*_INTEGERS, *_FLOATS)
_WIDTHS = (2, 3, 4, 8, 16)
_TYPE = "(u?(?:char|short|int|long)|half|float|double)(2|3|4|8|16)?"

_ROUNDINGS = {"e": "rint", "p": "ceil", "n": "floor"}
_HIDDEN = "((__constant {} *)__builtin_amdgcn_implicitarg_ptr())"
_FENCE = '__builtin_amdgcn_fence(__ATOMIC_{}, "workgroup");'


def _by_axis(name: str) -> str:
    return (
        " : ".join(f"d == {axis} ? __builtin_amdgcn_{name}_id_{letter}()" for axis, letter in enumerate("xyz")) + " : 0"
    )


_WORK_ITEM = {
    "get_local_id": _by_axis("workitem"),
    "get_group_id": _by_axis("workgroup"),
    "get_num_groups": f"d < 3 ? {_HIDDEN.format('uint')}[d] : 1",
    "get_local_size": f"d < 3 ? {_HIDDEN.format('ushort')}[6 + d] : 1",
    "get_global_offset": f"d < 3 ? {_HIDDEN.format('ulong')}[5 + d] : 0",
    "get_global_size": "get_num_groups(d) * get_local_size(d)",
    "get_global_id": "get_group_id(d) * get_local_size(d) + get_local_id(d) + get_global_offset(d)",
}
_ALWAYS = [
    *(f"__BUILTIN size_t {name}(uint d) {{ return {value}; }}" for name, value in _WORK_ITEM.items()),
    f"__BUILTIN uint get_work_dim() {{ return {_HIDDEN.format('ushort')}[32]; }}",
    f"__BUILTIN void barrier(uint flags) {{ {_FENCE.format('RELEASE')} __builtin_amdgcn_s_barrier();",
    f"  {_FENCE.format('ACQUIRE')} }}",
    *(
        f"__BUILTIN void {prefix}mem_fence(uint flags) {{ {_FENCE.format('ACQ_REL')} }}"
        for prefix in ("", "read_", "write_")
    ),
]

# Name: the types T, the signature, the value. U is T's unsigned type, W twice as wide, BITS its width;
# $f is clang's f for T. A parameter in capitals may stay a scalar beside vectors.
_Rule = tuple[tuple[str, ...], str, str]
_RULES: dict[str, list[_Rule]] = {}


def _rule(names: str, types: tuple[str, ...], signature: str, value: str) -> None:
    for name in names.split():
        _RULES.setdefault(name, []).append((types, signature, value.replace("NAME", name.split("_")[-1])))


_LOWEST, _HIGHEST = "((T)-1 < 0 ? (T)((U)1 << (BITS - 1)) : (T)0)", "(T)((T)-1 < 0 ? (U)-1 >> 1 : (U)-1)"
_rule("min", _NUMBERS, "T: T x, T Y", "Y < x ? Y : x")
_rule("max", _NUMBERS, "T: T x, T Y", "x < Y ? Y : x")
_rule("clamp", _INTEGERS, "T: T x, T LOW, T HIGH", "x < LOW ? LOW : x > HIGH ? HIGH : x")
_rule("clamp", (*_FLOATS, "half"), "T: T x, T LOW, T HIGH", "$fmin($fmax(x, LOW), HIGH)")
_rule("abs", _INTEGERS, "U: T x", "x < 0 ? -(U)x : x")
_rule("abs_diff", _INTEGERS, "U: T x, T y", "x < y ? (U)y - (U)x : (U)x - (U)y")
_rule(
    "add_sat",
    _INTEGERS,
    "T: T x, T y",
    f"(W)x + y > {_HIGHEST} ? {_HIGHEST} : (W)x + y < {_LOWEST} ? {_LOWEST} : x + y",
)
_rule(
    "sub_sat",
    _INTEGERS,
    "T: T x, T y",
    f"x < y && (W)y + {_LOWEST} > x ? {_LOWEST} : x > y && (W)x - y > {_HIGHEST} ? {_HIGHEST} : x - y",
)
_rule("hadd", _INTEGERS, "T: T x, T y", "((W)x + y) >> 1")
_rule("rhadd", _INTEGERS, "T: T x, T y", "((W)x + y + 1) >> 1")
_rule("mul_hi", _INTEGERS, "T: T x, T y", "(W)x * y >> BITS")
_rule("mad_hi", _INTEGERS, "T: T x, T y, T z", "((W)x * y >> BITS) + z")
_rule("mul24", ("int", "uint"), "T: T x, T y", "(x << 8 >> 8) * (y << 8 >> 8)")
_rule("mad24", ("int", "uint"), "T: T x, T y, T z", "(x << 8 >> 8) * (y << 8 >> 8) + z")
_rule("clz", _INTEGERS, "T: T x", "__builtin_clzg((U)x, BITS)")
_rule("ctz", _INTEGERS, "T: T x", "__builtin_ctzg((U)x, BITS)")
_rule("popcount", _INTEGERS, "T: T x", "__builtin_popcountg((U)x)")
_rule("rotate", _INTEGERS, "T: T x, T n", "(U)x << (n & (BITS - 1)) | (U)x >> (-n & (BITS - 1))")
_rule(
    "bitselect",
    _NUMBERS,
    "T: T x, T y, T z",
    "__builtin_astype((U)(__builtin_astype(x, U) & ~__builtin_astype(z, U)"
    " | __builtin_astype(y, U) & __builtin_astype(z, U)), T)",
)

_rule("fabs floor ceil trunc rint round sqrt native_sqrt half_sqrt", _FLOATS, "T: T x", "$NAME(x)")
_rule("copysign", _FLOATS, "T: T x, T y", "$NAME(x, y)")
_rule("fmin fmax", (*_FLOATS, "half"), "T: T x, T Y", "$NAME(x, Y)")
_rule("fabs floor ceil trunc rint sqrt", ("half",), "T: T x", "__builtin_NAMEf16(x)")
_rule("fma", (*_FLOATS, "half"), "T: T x, T y, T z", "$fma(x, y, z)")
_rule("mad", (*_FLOATS, "half"), "T: T x, T y, T z", "x * y + z")
_rule("ldexp", _FLOATS, "T: T x, int N", "$ldexp(x, N)")
_rule("rsqrt native_rsqrt half_rsqrt", _FLOATS, "T: T x", "1 / __builtin_sqrt((double)x)")
_rule("native_recip half_recip", _FLOATS, "T: T x", "1 / x")
_rule("native_divide half_divide", _FLOATS, "T: T x, T y", "x / y")
_rule("fdim", _FLOATS, "T: T x, T y", "x <= y ? 0 : x - y")
_rule("mix", _FLOATS, "T: T x, T y, T A", "x + (y - x) * A")
_rule("step", _FLOATS, "T: T EDGE, T x", "x < EDGE ? 0 : 1")
_rule("sign", _FLOATS, "T: T x", "x > 0 ? 1 : x < 0 ? -1 : x == 0 ? x : 0")
_rule("radians", _FLOATS, "T: T x", "x * (T)(M_PI / 180)")
_rule("degrees", _FLOATS, "T: T x", "x * (T)(180 / M_PI)")
_rule(
    "ilogb",
    _FLOATS,
    "int: T x",
    "x == 0 ? FP_ILOGB0 : !__builtin_isfinite(x) ? INT_MAX : __builtin_amdgcn_frexp_exp((double)x) - 1",
)
for _prefix in ("", "native_", "half_"):
    _rule(" ".join(_prefix + name for name in ("exp", "exp2", "log", "sin", "cos")), _FLOATS, "T: T x", "__NAME(x)")
    _rule(_prefix + "tan", _FLOATS, "T: T x", "__sin(x) / __cos(x)")
    _rule(_prefix + "log2", _FLOATS, "T: T x", "__log(x) * M_LOG2E")
    _rule(_prefix + "log10", _FLOATS, "T: T x", "__log(x) * M_LOG10E")
    _rule(_prefix + "exp10", ("float",), "T: T x", "__exp(x * M_LN10)")
    _rule(_prefix + "powr", ("float",), "T: T x, T y", "__exp(y * __log(x))")
_rule("tanh", _FLOATS, "T: T x", "__tanh(x)")
_rule("expm1 log1p atan", ("float",), "T: T x", "__NAME(x)")
_rule("pow atan2", ("float",), "T: T x, T y", "__NAME(x, y)")
_rule("pown", ("float",), "T: T x, int y", "__pow(x, y)")
_rule("asin", ("float",), "T: T x", "__atan2(x, __builtin_sqrt(1 - (double)x * x))")
_rule("acos", ("float",), "T: T x", "__atan2(__builtin_sqrt(1 - (double)x * x), x)")
_rule("sinh", ("float",), "T: T x", "(__expm1(x) - __expm1(-x)) / 2")
_rule("cosh", ("float",), "T: T x", "(__exp(x) + __exp(-x)) / 2")
_rule("cbrt", ("float",), "T: T x", "__builtin_copysign(__exp(__log($fabs(x)) / 3), x)")
_rule(
    "hypot",
    ("float",),
    "T: T x, T y",
    "__builtin_isinf(x) || __builtin_isinf(y) ? INFINITY : __builtin_sqrt((double)x * x + (double)y * y)",
)
_TESTS = {
    "isnan": "x != x",
    "isinf": "__builtin_elementwise_abs(x) == INFINITY",
    "isfinite": "__builtin_elementwise_abs(x) < INFINITY",
}
_ATOMICS = ("add", "sub", "min", "max", "and", "or", "xor")


def _bits(type: str) -> int:
    return {"half": 16, "float": 32, "double": 64}.get(type) or _BITS[type.removeprefix("u")]


def _integer(bits: int, signed: bool) -> str:
    name = next((name for name, size in _BITS.items() if size == bits), "__int128")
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
    if target not in _INTEGERS and rounding not in (None, "e"):
        return  # not offered, so that the compiler says so
    for source in (*_NUMBERS, "half"):
        value = (
            "x"
            if source in _INTEGERS or target not in _INTEGERS
            else f"__builtin_{_ROUNDINGS.get(rounding or '', 'trunc')}((double)x)"
        )
        if saturates:
            low, high = (
                (-(2 ** (_bits(target) - 1)), 2 ** (_bits(target) - 1) - 1)
                if target[0] != "u"
                else (0, 2 ** _bits(target) - 1)
            )
            wide = f"(__int128){value}" if source in _INTEGERS else value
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
    for type in ("float",) if of_halves else (*_NUMBERS, "half"):
        whole, stored = f"{type}{width}" if width > 1 else type, "half" if of_halves else type
        items = [(f"p[{width} * index + {at}]", f"x.s{at:x}" if width > 1 else "x") for at in range(width)]
        for space in ("__global", "__local", "__private", *["__constant"] * (direction == "load")):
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
        for type in _NUMBERS if name == "select" else _SIGNED if name in ("any", "all") else _FLOATS:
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
            elif name in _TESTS:
                yield _function(
                    _integer(_bits(type), True) + width if width else "int", name, f"{whole} x", _TESTS[name]
                )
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


def _definition(name: str) -> Iterator[str]:
    for types, signature, value in _RULES.get(name, ()):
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
    elif name in ("select", "any", "all", *_TESTS) or re.fullmatch("dot|(fast_)?(length|normalize|distance)", name):
        yield from _whole_vector(name)


def _two_over_pi() -> str:
    words = (hex(two_over_pi(64 * index) % 2**64) for index in range(21))
    return f"static __constant ulong __TWO_OVER_PI[] = {{{', '.join(words)}}};"


def definitions(names: set[str]) -> str:
    """Those of `names` that are built-in functions."""
    lines = [line for name in sorted(names) for line in _definition(name)]
    needs_maths = any(re.search(r"\b__(exp|log|sin|cos|tan|atan|pow)", line) for line in lines)
    return "\n".join([*_ALWAYS, *[_two_over_pi(), '#include "maths.h"'] * needs_maths, *lines]) + "\n"
