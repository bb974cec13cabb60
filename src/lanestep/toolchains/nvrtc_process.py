"""A child process that compiles SOURCE with NVRTC: nvrtc_process.py SOURCE NAME OUT FLAG...

So a compiler that hangs or crashes can be stopped. It imports nothing of lanestep, to start quickly.
"""

import os
import sys

from cuda.bindings import nvrtc


def main(source: str, name: str, out: str, *flags: str) -> int:
    with open(source, "rb") as stream:
        _, program = nvrtc.nvrtcCreateProgram(stream.read(), os.fsencode(name), 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [*map(os.fsencode, flags)])
    nvrtc.nvrtcGetProgramLog(program, log := bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1]))
    sys.stderr.buffer.write(log.rstrip(b"\0"))
    if not int(status):
        nvrtc.nvrtcGetPTX(program, ptx := bytearray(nvrtc.nvrtcGetPTXSize(program)[1]))
        with open(out, "wb") as stream:
            stream.write(ptx.rstrip(b"\0"))
    return int(status)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
