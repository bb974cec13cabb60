"""Score the compiler's code for each exercise, which needs no compiler from then on: python -m tools.course_scores"""

import json
import re

import lanestep
from lanestep.core.files import write_atomically
from lanestep.course.checker import SCORES, Score, score_of
from lanestep.course.exercises import VENDORS, Exercise, exercises

_HALVES = {"nvidia": "#include <cuda_fp16.h>\ntypedef __half f16;", "amd": "typedef _Float16 f16;"}


def _as_opencl(exercise: Exercise) -> str:
    parameters = re.sub(r"(\w+)\*", r"global \1* restrict", exercise.facts["parameters"])
    body = exercise.facts["cuda"].replace('asm volatile("");', "sum += sum >> 30;")
    for name, function in (("threadIdx", "local_id"), ("blockIdx", "group_id"), ("blockDim", "local_size")):
        body = body.replace(f"{name}.x", f"(int)get_{function}(0)")
    return f"typedef int i32; typedef float f32;\nkernel void k({parameters}) {{\n{body}}}"


def compiler_score(exercise: Exercise) -> Score:
    """It is an error if the compiler's code does not give what the exercise expects."""
    if exercise.vendor.name == "intel":
        return score_of(exercise, lanestep.load(_as_opencl(exercise).encode(), arch="gen12", wave_size=16)["k"])
    parameters = exercise.facts["parameters"].replace("*", "* __restrict__")
    types = "typedef int i32; typedef float f32;\n" + _HALVES[exercise.vendor.name] * ("f16" in parameters)
    text = f'{types}\nextern "C" __global__ void k({parameters}) {{\n{exercise.facts["cuda"]}}}'
    return score_of(exercise, lanestep.load(text.encode(), arch=exercise.vendor.arch)["k"])


if __name__ == "__main__":
    rows = (f'"{it.key}": {json.dumps(compiler_score(it))}' for vendor in VENDORS for it in exercises(vendor))
    write_atomically(SCORES, ("{\n" + ",\n".join(rows) + "\n}\n").encode())
