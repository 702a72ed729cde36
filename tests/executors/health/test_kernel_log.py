import os
from pathlib import Path

import pytest

from executors.health.kernel_log import KernelLog, Position
from executors.repair import boot_id


def test_a_file_is_followed_through_half_lines_truncation_and_rotation(tmp_path):
    path = tmp_path / "kern.log"
    path.write_bytes(b"history\n")
    log = KernelLog(path, None)
    assert list(log.read()) == []
    path.write_bytes(b"history\n\xff one\ntw")
    assert list(log.read()) == ["\ufffd one\n"]
    path.write_bytes(b"history\n\xff one\ntwo\n")
    assert list(KernelLog(path, log.position).read()) == list(log.read()) == ["two\n"]
    path.write_bytes(b"cut\n")
    assert list(log.read()) == ["cut\n"]
    path.rename(tmp_path / "kern.log.1")
    path.write_bytes(b"rotated\n")
    assert list(log.read()) == ["rotated\n"]


@pytest.mark.parametrize(
    ("position", "numbers"), [(None, []), (Position(boot_id(), 8), ["8"]), (Position("earlier boot", 99), ["7", "8"])]
)
def test_the_device_is_read_from_where_this_boot_left_off(monkeypatch, position, numbers):
    reads = [BrokenPipeError(), b"4,7,100,-;seven\n DEVICE=+pci\n", b"4,8,101,-;eight\n", BlockingIOError()]
    log = KernelLog(Path(os.devnull), position)

    def read(*_):
        if isinstance(answer := reads.pop(0), OSError):
            raise answer
        return answer

    with monkeypatch.context() as patch:
        patch.setattr(os, "read", read)
        lines = list(log.read())
    log.close()
    assert ([line.split(",")[1] for line in lines], log.position) == (numbers, Position(boot_id(), 9))
