"""A child process that makes a compute pipeline, so that the driver prints its code.

vulkan_process.py FILE.spv ENTRY SET,BINDING,TYPE...
"""

import ctypes
import struct
import sys
from typing import Any

_COMPUTE_STAGE, _PUSH_CONSTANT_BYTES, _VERSION_1_1 = 0x20, 128, 1 << 22 | 1 << 12
_kept: list[Any] = []


def address(data: bytes) -> int:
    _kept.append(buffer := ctypes.create_string_buffer(data + bytes(8)))
    return ctypes.addressof(buffer)


def record(type: int, layout: str, *fields: int) -> int:
    """A structure that starts with its type and a null pointer. `layout` is the rest, as `struct` spells it."""
    return address(struct.pack(f"@IP{layout}", type, 0, *fields))


def main(path: str, entry: str, *bindings: str) -> None:
    vulkan = ctypes.CDLL("libvulkan.so.1")

    def create(name: str, *arguments: int) -> int:
        made = ctypes.c_void_p()
        if (
            status := getattr(vulkan, name)(*map(ctypes.c_void_p, arguments), ctypes.byref(made))
        ) < 0 or not made.value:
            sys.exit(f"{name} failed with {status}")
        return made.value

    application = record(0, "PIPII", 0, 0, 0, 0, _VERSION_1_1)
    instance = create("vkCreateInstance", record(1, "IPIPIP", 0, application, 0, 0, 0, 0), 0)
    chip = create("vkEnumeratePhysicalDevices", instance, address(struct.pack("I", 1)))
    queue = record(2, "IIIP", 0, 0, 1, address(struct.pack("f", 1)))
    device = create("vkCreateDevice", chip, record(3, "IIPIPIPP", 0, 1, queue, 0, 0, 0, 0, 0), 0)
    rows, layouts = sorted({tuple(map(int, it.split(","))) for it in bindings}), []
    for number in range(max((it[0] + 1 for it in rows), default=0)):
        own = [struct.pack("@IIIIP", *it[1:], 1, _COMPUTE_STAGE, 0) for it in rows if it[0] == number]
        layout = record(32, "IIP", 0, len(own), address(b"".join(own)))
        layouts.append(struct.pack("P", create("vkCreateDescriptorSetLayout", device, layout, 0)))
    constants = address(struct.pack("III", _COMPUTE_STAGE, 0, _PUSH_CONSTANT_BYTES))
    layout = record(30, "IIPIP", 0, len(layouts), address(b"".join(layouts)), 1, constants)
    layout = create("vkCreatePipelineLayout", device, layout, 0)
    with open(path, "rb") as stream:
        code = stream.read()
    shader = create("vkCreateShaderModule", device, record(16, "INP", 0, len(code), address(code)), 0)
    stage = (18, 0, 0, _COMPUTE_STAGE, shader, address(entry.encode()), 0)
    create("vkCreateComputePipelines", device, 0, 1, record(29, "I4xIPIIPPPPPi", 0, *stage, layout, 0, 0), 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
