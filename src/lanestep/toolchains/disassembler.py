"""Talk to the disassembler's process, and start it again when bytes have crashed it."""

import atexit
import importlib.util
import subprocess
import sys
import threading
from functools import cache
from pathlib import Path

from lanestep.core.errors import ToolError
from lanestep.toolchains.llvm import INSTALL_HINT


def library() -> Path:
    package = importlib.util.find_spec("rocm")
    for folder in (package.submodule_search_locations or ()) if package else ():
        if (path := Path(folder, "llvm", "librocmllvm.so")).exists():
            return path
    raise ToolError(f"reading AMD code needs LLVM's disassembler, which is for Linux on x86-64: {INSTALL_HINT}")


class Disassembler:
    def __init__(self, processor: str, features: str) -> None:
        script = Path(__file__).with_name("disassembler_process.py")
        self._command = [sys.executable, "-I", "-S", str(script), str(library()), processor, features]
        self._process: subprocess.Popen[str] | None = None
        self._lock = threading.Lock()
        atexit.register(self._stop)

    def _stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()
        self._process = None

    def _started(self) -> subprocess.Popen[str]:
        if self._process is None:
            pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
            self._process = subprocess.Popen(self._command, stdin=pipe, stdout=pipe, stderr=nowhere, text=True)
            if not (self._process.stdout and self._process.stdout.readline()):
                self._stop()
                raise ToolError("LLVM's disassembler does not start")
        return self._process

    def _read(self, code: bytes, rows: list[tuple[int, str]]) -> int:
        """Add rows until the code ends or the process dies. Returns how many bytes they cover."""
        process, position = self._started(), 0
        assert process.stdin and process.stdout
        print(code.hex(), file=process.stdin, flush=True)
        while position < len(code):
            line = process.stdout.readline()
            size, _, text = line.strip().partition(" ")
            rows.append((int(size or 0) or 4, text))
            position += rows[-1][0]
            if not line:
                self._stop()
                break
        return position

    def __call__(self, code: bytes) -> list[tuple[int, str]]:
        """The size and text of each instruction. A word that is none has no text."""
        rows: list[tuple[int, str]] = []
        with self._lock:
            try:
                while code:
                    code = code[self._read(code, rows) :]
            except BaseException:  # its answers would be out of step with the next question
                self._stop()
                raise
        return rows


disassembler = cache(Disassembler)
