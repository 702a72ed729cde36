"""Runs a command that may never end, or even die: a process inside a stuck driver or mount ignores SIGKILL."""

import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

OUTPUT_LIMIT = 2**20


@dataclass(frozen=True)
class Result:
    status: int | None  # None: it ran out of time.
    output: bytes = b""  # The end of standard output and error together.

    @property
    def last_words(self) -> str:
        return " ".join(self.output[-300:].decode(errors="replace").replace("\0", "").split())


class Command:
    """At most one copy runs at a time, so unkillable ones do not pile up."""

    def __init__(self, arguments: Sequence[str], timeout: float, env: Mapping[str, str] | None = None) -> None:
        self.arguments, self.timeout, self._env = arguments, timeout, env
        self._process: subprocess.Popen[bytes] | None = None
        self._turn, self._closed = threading.Lock(), False

    def run(self) -> Result:
        with self._turn, tempfile.TemporaryFile() as output:
            if self._process and self._process.poll() is None:
                return Result(None)
            try:
                process = self._process = subprocess.Popen(
                    self.arguments,
                    env=self._env,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
            except OSError as error:
                return Result(127, str(error).encode())
            try:
                status = process.wait(0 if self._closed else self.timeout)
            except subprocess.TimeoutExpired:
                self._kill()
                status = None
            output.seek(max(0, output.seek(0, os.SEEK_END) - OUTPUT_LIMIT))
            return Result(status, output.read(OUTPUT_LIMIT))

    def close(self) -> None:
        self._closed = True
        self._kill()

    def _kill(self) -> None:
        if (process := self._process) and process.poll() is None:
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGKILL)
                process.wait(1)
