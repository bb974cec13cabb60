"""Score the compiler's code for each exercise, which needs no compiler from then on: python -m tools.course_scores"""

import json

import lanestep
from lanestep.core.files import write_atomically
from lanestep.course.checker import SCORES, Score, score_of
from lanestep.course.exercises import VENDORS, Exercise, exercises

_HALVES = {"nvidia": "#include <cuda_fp16.h>\ntypedef __half f16;", "amd": "typedef _Float16 f16;"}


def compiler_score(exercise: Exercise) -> Score:
    """It is an error if the compiler's code does not give what the exercise expects."""
    parameters = exercise.facts["parameters"].replace("*", "* __restrict__")
    types = "typedef int i32; typedef float f32;\n" + _HALVES[exercise.vendor.name] * ("f16" in parameters)
    text = f'{types}\nextern "C" __global__ void k({parameters}) {{\n{exercise.facts["cuda"]}}}'
    return score_of(exercise, lanestep.load(text.encode(), arch=exercise.vendor.arch)["k"])


if __name__ == "__main__":
    rows = (f'"{it.key}": {json.dumps(compiler_score(it))}' for vendor in VENDORS for it in exercises(vendor))
    write_atomically(SCORES, ("{\n" + ",\n".join(rows) + "\n}\n").encode())
