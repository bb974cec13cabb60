"""Compile OpenCL C with clang. Its wheel has no OpenCL library, so the built-in functions are ours."""

import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from lanestep.core.errors import Location, ParseError, quoted
from lanestep.targets.amd.opencl.builtins import definitions
from lanestep.targets.amd.processors import MAX_BLOCK_THREADS, Processor
from lanestep.toolchains import llvm

_SOURCE = "code.cl"
_OPTION = re.compile(r"-O[0-3s]|-[DUI].+|-cl-[\w.=-]+|-w|-Werror")
_FOLDER = Path(__file__).parent


def _checked(options: Sequence[str]) -> list[str]:
    """`-D NAME` may come as one option or as two."""
    words = iter(options)
    joined = [
        word + next(words, "") if word in ("-D", "-U", "-I") else re.sub(r"^(-[DUI]) +", r"\1", word) for word in words
    ]
    for option in joined:
        if not _OPTION.fullmatch(option):
            raise ParseError(
                f"{quoted(option)} is not among the compiler's options: -O0 to -O3, -D, -U, -I, -cl-..., -w, -Werror"
            )
    return ["-I" + os.path.abspath(option[2:]) if option.startswith("-I") else option for option in joined]


def compile_source(text: str, processor: Processor, file: str, options: Sequence[str]) -> tuple[bytes, bytes]:
    def blame(line: int, column: int, message: str) -> ParseError:
        missing = "; if it is one of OpenCL's, lanestep does not have it yet" * ("undeclared identifier" in message)
        return ParseError(message + missing, Location(file, line, column))

    flags = [*processor.flags, "-x", "cl", "-cl-std=CL1.2", "-cl-no-stdinc", "-nogpulib", "-O2", "-cl-kernel-arg-info"]
    flags += [
        "-fvisibility=hidden",
        "-Wno-incompatible-pointer-types",
        "-I" + os.path.dirname(os.path.abspath(file)),
        *_checked(options),
    ]
    if "reqd_work_group_size" not in text and "amdgpu_flat_work_group_size" not in text:  # clang's own limit is 256
        flags += [
            f"-D{word}=__attribute__((amdgpu_flat_work_group_size(1, {MAX_BLOCK_THREADS}))) {word}"
            for word in ("kernel", "__kernel")
        ]
    with tempfile.TemporaryDirectory() as folder:
        # Only the functions that the code names are defined, since all of them would take seconds to compile.
        expanded, messages = llvm.clang(folder, [*flags, "-E"], _SOURCE, text)
        llvm.raise_first(messages, _SOURCE, blame)
        prelude = Path(folder, "builtins.h")
        prelude.write_text(definitions(set(re.findall(r"[A-Za-z_]\w*", expanded))))
        flags += [
            "-include",
            str(_FOLDER / "types.h"),
            "-I" + str(_FOLDER),
            "-include",
            str(prelude),
            "-gline-tables-only",
        ]
        return llvm.build(text, _SOURCE, [*flags, "-mllvm", "-amdgpu-internalize-symbols"], blame)
