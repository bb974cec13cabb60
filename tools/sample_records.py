"""Copy a small part of the hardware records into tests/data: python -m tools.sample_records ../shared/hopper"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np

SAMPLE = Path(__file__).parents[1] / "tests" / "data" / "hopper"
_ROWS_PER_MNEMONIC = 4


def main(records: Path) -> None:
    SAMPLE.mkdir(parents=True, exist_ok=True)
    for name in ("kernels.cu", "kernels.json", "kernels.npz"):
        shutil.copyfile(records / name, SAMPLE / name)
    shutil.copytree(records / "opengl", SAMPLE / "opengl", dirs_exist_ok=True, copy_function=shutil.copyfile)
    by_mnemonic: dict[str, list[dict[str, dict[str, int]]]] = {}
    for row in json.loads((records / "instructions.json").read_text()):
        by_mnemonic.setdefault(row["text"].split()[0].split(".")[0], []).append(row)
    rows = [row for found in by_mnemonic.values() for row in found[:: -(-len(found) // _ROWS_PER_MNEMONIC)]]
    arrays = dict(np.load(records / "instructions.npz"))
    kept = sorted({index for row in rows for index in row["changed"].values()})
    for row in rows:
        row["changed"] = {name: kept.index(index) for name, index in row["changed"].items()}
    arrays["results"] = arrays["results"][kept]
    np.savez_compressed(SAMPLE / "instructions.npz", **arrays)
    (SAMPLE / "instructions.json").write_text("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
