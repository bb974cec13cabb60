"""From starting the command to its result, with a warm handler cache and with none, beside Python importing NumPy."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 5
WARM_TARGET, COLD_TARGET = 0.5, 3.0


def seconds(cache: str, *arguments: str) -> float:
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, *arguments], env=os.environ | {"LANESTEP_CACHE": cache}, check=True, stdout=subprocess.DEVNULL
    )
    return time.perf_counter() - start


def main() -> None:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    print(f"{'example':16}{'no cache':>18}{'warm cache':>18}  (times `import numpy`)")
    met = True
    for path in sorted((Path(__file__).parents[1] / "examples").glob("*_*.sass")):
        rounds = []
        for _ in range(ROUNDS):
            with tempfile.TemporaryDirectory() as cache:
                run = ("-m", "lanestep", "run", str(path))
                rounds.append((seconds(cache, *run), seconds(cache, *run), seconds(cache, "-c", "import numpy")))
        cold, warm, peer = map(statistics.median, zip(*rounds, strict=True))
        print(f"{path.stem:16}{cold:8.2f} s ({cold / peer:4.1f}x){warm:8.2f} s ({warm / peer:4.1f}x)")
        met &= cold <= COLD_TARGET and warm <= WARM_TARGET
    with tempfile.TemporaryDirectory() as cache:
        for text in ("IADD3", "LEA.HI.SX32 R0, R1, R2, 0x1d", "v_add_f32", "v_add_f32 v0, v1, v2"):
            explain = ("-m", "lanestep", "explain", text)
            rounds = [(seconds(cache, *explain), seconds(cache, "-c", "import numpy"), 0) for _ in range(2 * ROUNDS)]
            own, peer, _ = map(statistics.median, zip(*rounds, strict=True))
            print(f"explain {text:32}{own:6.2f} s ({own / peer:4.1f}x)")
            met &= own <= WARM_TARGET
    print(f"the targets of {COLD_TARGET:g} s and {WARM_TARGET:g} s are {'met' if met else 'MISSED'}")


if __name__ == "__main__":
    main()
