"""The lanestep command: parse, call the library, present."""

import os
import sys

from lanestep.cli.commands import app
from lanestep.cli.common import BAD_INPUT, FAILED, say
from lanestep.core.errors import Error, HazardError, KernelFault


def main() -> None:
    try:
        app(prog_name="lanestep")
    except Error as error:
        say(f"{error.location or 'lanestep'}: error: {error.message}")
        sys.exit(FAILED if isinstance(error, HazardError | KernelFault) else BAD_INPUT)
    except MemoryError:
        say("lanestep: error: there is not enough memory")
        sys.exit(BAD_INPUT)
    except OSError as error:  # writing to standard output: the library reports its own files
        say(f"lanestep: error: {error.strerror}")
        os._exit(BAD_INPUT)
