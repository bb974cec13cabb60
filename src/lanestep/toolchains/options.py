"""The options that users may give a compiler. Others could make it write files or run programs."""

import os
import re
from collections.abc import Sequence

from lanestep.core.errors import ParseError, quoted


def checked(options: Sequence[str], own: str, described: str) -> list[str]:
    """`own` is a pattern for those beyond the common ones. `-D NAME` may come as one option or as two."""
    words = iter(options)
    joined = [
        word + next(words, "") if word in ("-D", "-U", "-I") else re.sub(r"^(-[DUI]) +", r"\1", word) for word in words
    ]
    for option in joined:
        if not re.fullmatch(rf"-O[0-3]|-[DUI][^\0]+|-w|{own}", option):
            raise ParseError(
                f"{quoted(option)} is not among the compiler's options: -O0 to -O3, -D, -U, -I, -w, {described}"
            )
    return ["-I" + os.path.abspath(option[2:]) if option.startswith("-I") else option for option in joined]


def include_folders(flags: Sequence[str]) -> list[str]:
    return [it[2:] for it in flags if it.startswith("-I")]
