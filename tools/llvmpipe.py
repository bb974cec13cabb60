"""Run ARB programs and GLSL on Mesa's llvmpipe. It needs libegl1, libegl-mesa0 and libgl1-mesa-dri."""

import ctypes
import itertools
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from lanestep.core.types import Array

POINTS, UNTOUCHED = 64, -77.0
_VERTEX, _FRAGMENT, _TEXTURE_2D, _FRAMEBUFFER, _RGBA, _RGBA32F, _FLOAT = (
    0x8620,
    0x8804,
    0xDE1,
    0x8D40,
    0x1908,
    0x8814,
    0x1406,
)
_CLAMPS, _STORAGE = (0x891A, 0x891B, 0x891C), 0x90D2
_FILTERS, _WRAPS = (0x2800, 0x2801), (0x2802, 0x2803)
# The other stage, which hands values through. Attribute 0 places the point.
_BEFORE = """!!ARBvp1.0
MOV result.position, vertex.attrib[0];
MOV result.texcoord[0], vertex.attrib[1];
MOV result.texcoord[1], vertex.attrib[2];
END"""
_AFTER = "!!ARBfp1.0\nMOV result.color, fragment.texcoord[0]; END"


def _argument(value: Any) -> Any:
    return (
        ctypes.c_void_p(value.ctypes.data)
        if isinstance(value, np.ndarray)
        else ctypes.c_float(value)
        if isinstance(value, float)
        else value
    )


class Llvmpipe:
    def __init__(self) -> None:
        os.environ |= {"LIBGL_ALWAYS_SOFTWARE": "1", "GALLIUM_DRIVER": "llvmpipe", "MESA_SHADER_CACHE_DISABLE": "true"}
        self._names = itertools.count(1)
        self._egl = egl = ctypes.CDLL("libEGL.so.1")
        egl.eglGetProcAddress.restype = egl.eglGetPlatformDisplay.restype = egl.eglCreateContext.restype = (
            ctypes.c_void_p
        )
        display = ctypes.c_void_p(egl.eglGetPlatformDisplay(0x31DD, None, None))  # without a surface
        if not (egl.eglInitialize(display, None, None) and egl.eglBindAPI(0x30A2)):
            raise OSError("EGL has no OpenGL")
        egl.eglMakeCurrent(display, None, None, ctypes.c_void_p(egl.eglCreateContext(display, None, None, None)))
        if b"llvmpipe" not in (self._function("GetString", ctypes.c_char_p)(0x1F01) or b""):
            raise OSError("EGL does not offer llvmpipe")
        self._texture(1, np.zeros((1, POINTS, 4), np.float32))
        self.gl("GenFramebuffers", 1, names := np.zeros(1, np.uint32))
        self.gl("BindFramebuffer", _FRAMEBUFFER, int(names[0]))
        self.gl("FramebufferTexture2D", _FRAMEBUFFER, 0x8CE0, _TEXTURE_2D, 1, 0)
        self.gl("Viewport", 0, 0, POINTS, 1)
        for clamp in _CLAMPS:
            self.gl("ClampColor", clamp, 0)

    def _function(self, name: str, result: Any = ctypes.c_int) -> Callable[..., Any]:
        return ctypes.CFUNCTYPE(result)(self._egl.eglGetProcAddress(f"gl{name}".encode()))

    def gl(self, name: str, *arguments: Any) -> Any:
        return self._function(name)(*map(_argument, arguments))

    def _texture(self, number: int, texels: Array) -> None:
        self.gl("BindTexture", _TEXTURE_2D, number)
        self.gl("TexImage2D", _TEXTURE_2D, 0, _RGBA32F, texels.shape[1], texels.shape[0], 0, _RGBA, _FLOAT, texels)

    def run(self, text: str, given: dict[str, Array], is_linear: bool, clamps: bool) -> Array:
        """`given` has two inputs, a and b, and local, env, matrix and texture. A vertex program writes texcoord[0]."""
        own = _VERTEX if text.startswith("!!ARBvp") else _FRAGMENT
        for stage, usual in ((_VERTEX, _BEFORE), (_FRAGMENT, _AFTER)):
            program = (text if stage == own else usual).encode()
            self.gl("BindProgramARB", stage, next(self._names))  # Mesa may crash if one gets a second text
            self.gl("ProgramStringARB", stage, 0x8875, len(program), program)
            self.gl("Enable", stage)
        if self.gl("GetError"):
            raise ValueError(self._function("GetString", ctypes.c_char_p)(0x8874).decode())
        for kind in ("local", "env"):
            for at, row in enumerate(given[kind]):
                self.gl(f"Program{kind.title()}Parameter4fvARB", own, at, row)
        self.gl("MatrixMode", 0x88C0)
        self.gl("LoadTransposeMatrixf", given["matrix"])
        self._texture(2, given["texture"])
        for names, value in ((_FILTERS, 0x2600 + is_linear), (_WRAPS, 0x812F if clamps else 0x2901)):
            for name in names:
                self.gl("TexParameteri", _TEXTURE_2D, name, value)
        self.gl("ClearColor", *[UNTOUCHED] * 4)
        self.gl("Clear", 0x4000)
        self.gl("Begin", 0)
        for at in range(POINTS):
            self.gl("VertexAttrib4fvARB", 1, given["a"][at])
            self.gl("VertexAttrib4fvARB", 2, given["b"][at])
            self.gl("Vertex2f", (2 * at + 1) / POINTS - 1, 0.0)
        self.gl("End")
        self.gl("ReadPixels", 0, 0, POINTS, 1, _RGBA, _FLOAT, pixels := np.zeros((POINTS, 4), np.float32))
        return pixels


def dispatch(glsl: str, groups: int, buffers: list[Array]) -> list[Array]:
    """Run a compute shader, with buffer n at binding n."""
    gl = Llvmpipe().gl
    program = gl("CreateShaderProgramv", 0x91B9, 1, (ctypes.c_char_p * 1)(glsl.encode()))
    gl("UseProgram", program)
    for at, it in enumerate(buffers):
        gl("BindBufferBase", _STORAGE, at, at + 1)
        gl("BufferData", _STORAGE, ctypes.c_int64(it.nbytes), it, 0x88EA)
    gl("DispatchCompute", groups, 1, 1)
    for at, it in enumerate(buffers):
        gl("BindBuffer", _STORAGE, at + 1)
        gl("GetBufferSubData", _STORAGE, ctypes.c_int64(0), ctypes.c_int64(it.nbytes), it)
    if gl("GetError"):
        gl("GetProgramInfoLog", program, 4096, None, log := ctypes.create_string_buffer(4096))
        raise ValueError(log.value.decode())
    return buffers
