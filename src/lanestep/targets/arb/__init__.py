"""OpenGL's assembly: ARB vertex and fragment programs, and NV compute programs."""

import re

NAME = "arb"
VERTEX, FRAGMENT, COMPUTE = "!!ARBvp1.0", "!!ARBfp1.0", "!!NVcp5.0"
_HEADER = re.compile(r"(?:\s|#[^\n]*\n)*+!!\w")


def is_text(text: str) -> bool:
    return bool(_HEADER.match(text))
