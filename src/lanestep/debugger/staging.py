"""Set a launch up without running it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanestep.core.arguments import bind
from lanestep.core.launch import Launch
from lanestep.core.module import Kernel
from lanestep.core.types import TYPES, type_of
from lanestep.engine.run import Stage


def staged(kernel: Kernel, launch: Launch, args: Sequence[Any]) -> tuple[Stage, dict[str, Any], Callable[[], None]]:
    """Also the arguments by name, as a `Scope` takes them, and what brings the caller's arrays up to date."""
    parameters = kernel._parameters_for(args)
    arguments = bind(kernel.name, parameters, args)
    stage: Stage = kernel._stage(launch, arguments)
    pointers = {offset: (buffer, inside) for offset, buffer, inside in arguments.pointers}
    named: dict[str, Any] = {}
    for parameter, value in zip(parameters, args, strict=True):
        if parameter.offset in pointers and parameter.size:
            buffer, inside = pointers[parameter.offset]
            array = arguments.by_offset[parameter.offset]
            type = parameter.type if parameter.type and parameter.type.dtype == array.dtype else type_of(array.dtype)
            shape = (array.shape or (1,)) if type else (array.nbytes,)
            named[parameter.name] = (stage.addresses[buffer] + inside, type or TYPES["u8"], shape)
        elif isinstance(value, int | float | np.number):
            named[parameter.name] = np.asarray(value).item()

    def publish() -> None:
        stage.finish()
        arguments.write_back()

    return stage, named, publish
