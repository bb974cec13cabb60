"""Set up .venv if need be, and then:

python3 quickstart.py           assemble and run an example
python3 quickstart.py test      run the tests; further arguments go to pytest
python3 quickstart.py lint      run ruff, mypy and import-linter
python3 quickstart.py bench     run the benchmarks
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
PYTHON = str(PROGRAMS / "python")

# What each task runs. Its name is also the extra that it needs.
TASKS = {
    "": [[PYTHON, "-m", "lanestep", "run", "examples/vector_add.sass"]],
    "test": [[PYTHON, "-m", "pytest", "-q", "-n", "auto", "--maxprocesses", "8", "--dist", "worksteal"]],
    "lint": [
        [PYTHON, "-m", "ruff", "check"],
        [PYTHON, "-m", "ruff", "format", "--check"],
        [PYTHON, "-m", "mypy"],
        [str(PROGRAMS / "lint-imports")],
    ],
    "bench": [
        [PYTHON, "-m", "benchmarks.binaries"],
        [PYTHON, "-m", "benchmarks.debugger"],
        [PYTHON, "-m", "benchmarks.emulator"],
        [PYTHON, "-m", "benchmarks.first_result"],
        [PYTHON, "-m", "benchmarks.scheduling"],
        [PYTHON, "-m", "benchmarks.sgemm"],
        [PYTHON, "-m", "benchmarks.vendors"],
        [PYTHON, "-m", "benchmarks.workbench"],
    ],
}


def run(command: "list[str]") -> None:
    if status := subprocess.call(command, cwd=ROOT):
        sys.exit(status)


def install(extra: str) -> None:
    digest = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)).hexdigest()[:16]
    stamp = ENVIRONMENT / f"installed-{extra}-{digest}"
    if stamp.exists():
        return
    print(f"Installing into {ENVIRONMENT} ...", file=sys.stderr, flush=True)
    if not any(PROGRAMS.glob("pip*")):
        run([sys.executable, "-m", "venv", str(ENVIRONMENT)])
    run([PYTHON, "-m", "pip", "install", "--quiet", "--editable", f".[{extra}]" if extra else "."])
    stamp.touch()


def main(task: str = "", *arguments: str) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036  (this script is what an older Python meets first)
        sys.exit("lanestep needs Python 3.11 or later")
    if task not in TASKS:
        sys.exit(__doc__)
    install(task)
    for command in TASKS[task]:
        run([*command, *arguments])


if __name__ == "__main__":
    main(*sys.argv[1:])
