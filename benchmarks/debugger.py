"""The debugger beside a run on one core."""

import statistics
from functools import partial
from pathlib import Path

import numpy as np

import lanestep
from benchmarks.cases import cases, seconds
from tests.support import compile_cuda

BLOCKS, ROUNDS, STEPS = 4096, 7, 10_000_000


def main() -> None:
    module = lanestep.load(compile_cuda(Path(__file__).with_name("kernels.cu").read_text()))
    print(f"continue to the last of {BLOCKS:,} blocks{'one core':>12}{'ratio':>8}")
    for case in cases(256 * BLOCKS, 1024, BLOCKS // 2)[:4]:
        kernel, arguments = module[case.name], [case.a, case.b, case.new_out(), np.int32(case.n)]
        store = [it.address for it in kernel.instructions if it.mnemonic == "STG"][-1]
        runs, continues = [], []
        for _ in range(ROUNDS):
            runs.append(seconds(partial(kernel.launch, case.grid, case.block, arguments, threads=1)))
            session = lanestep.debug(kernel, case.grid, case.block, arguments)
            session.break_at(hex(store), f"block == {BLOCKS - 1}")
            continues.append(seconds(session.resume))
            assert session.stop.block == BLOCKS - 1
        run, resume = statistics.median(runs), statistics.median(continues)
        line = f"{case.name:24}{resume * 1e3:9.1f} ms{run * 1e3:9.1f} ms{resume / run:8.2f}"
        if session.stop.time >= STEPS:
            slowest = max(seconds(session.step_back) for _ in range(20))
            line += f"   a step back after {session.stop.time:,} steps: at most {slowest * 1e3:.0f} ms"
        print(line)


if __name__ == "__main__":
    main()
