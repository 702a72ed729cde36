"""Denies devices to a version 2 cgroup, where the only way is to attach a BPF program."""

import ctypes
import errno
import os
import platform
import struct
from collections.abc import Sequence
from pathlib import Path

_SYSCALLS = {"x86_64": 321, "aarch64": 280, "riscv64": 280, "ppc64le": 361}
_PROG_LOAD, _PROG_ATTACH, _TYPE_CGROUP_DEVICE, _ATTACH_CGROUP_DEVICE, _ALLOW_MULTI = 5, 8, 15, 6, 2
_LOAD_WORD, _AND, _SKIP_UNLESS_EQUAL, _SET, _EXIT = 0x61, 0x57, 0x55, 0xB7, 0x95
_CHARACTER_DEVICE = 2


def deny(group: Path, devices: Sequence[tuple[int, int]]) -> None:
    """Refuse these character devices, given as (major, minor), and allow all others."""
    code = _program(devices)
    instructions, licence = ctypes.create_string_buffer(code), ctypes.create_string_buffer(b"Apache-2.0")
    addresses = map(ctypes.addressof, (instructions, licence))
    program = _bpf(_PROG_LOAD, struct.pack("IIQQ", _TYPE_CGROUP_DEVICE, len(code) // 8, *addresses))
    try:
        target = os.open(group, os.O_RDONLY)
        try:
            _bpf(_PROG_ATTACH, struct.pack("IIII", target, program, _ATTACH_CGROUP_DEVICE, _ALLOW_MULTI))
        finally:
            os.close(target)
    finally:
        os.close(program)


def _program(devices: Sequence[tuple[int, int]]) -> bytes:
    """Register 1 points at three words: access and type, major, minor. Register 0 is the verdict."""

    def op(code: int, register: int = 0, *, source: int = 0, offset: int = 0, value: int = 0) -> bytes:
        return struct.pack("<BBhi", code, source << 4 | register, offset, value)

    kind, major, minor = 2, 3, 4
    code = [op(_LOAD_WORD, register, source=1, offset=4 * word) for word, register in enumerate((kind, major, minor))]
    code.append(op(_AND, kind, value=0xFFFF))
    for device in devices:
        code += [
            op(_SKIP_UNLESS_EQUAL, kind, offset=4, value=_CHARACTER_DEVICE),
            op(_SKIP_UNLESS_EQUAL, major, offset=3, value=device[0]),
            op(_SKIP_UNLESS_EQUAL, minor, offset=2, value=device[1]),
            op(_SET, value=0),
            op(_EXIT),
        ]
    return b"".join([*code, op(_SET, value=1), op(_EXIT)])


def _bpf(command: int, attributes: bytes) -> int:
    if platform.machine() not in _SYSCALLS:
        raise OSError(errno.ENOSYS, f"device filters are not supported on {platform.machine()}")
    syscall = ctypes.CDLL(None, use_errno=True).syscall
    result: int = syscall(_SYSCALLS[platform.machine()], command, attributes, len(attributes))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
