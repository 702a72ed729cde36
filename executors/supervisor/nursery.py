"""Forks supervisors, which is far cheaper than starting Python for each. It never sees the executor's token.

Standard input is a socket. Each message carries three descriptors: the spec, the locked status file and the listening
control socket. The nursery ends with its executor; the supervisors do not.
"""

import asyncio
import gc
import os
import signal
import socket
import traceback
from typing import NoReturn

from executors.supervisor import status
from executors.supervisor.spec import Spec
from executors.supervisor.supervisor import Supervisor


def main() -> None:
    requests = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for number in signal.valid_signals():
        if signal.getsignal(number) is signal.SIG_IGN:  # A job would inherit that, which it does not with a handler.
            signal.signal(number, lambda *_: None)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    gc.freeze()
    while fds := socket.recv_fds(requests, 1, 3)[1]:
        if os.fork() == 0:
            requests.close()
            _supervise(*fds)
        for fd in fds:
            os.close(fd)


def _supervise(spec_fd: int, status_fd: int, listener_fd: int) -> NoReturn:
    async def run() -> None:
        await Supervisor(spec, status_fd).run(socket.socket(fileno=listener_fd))

    try:
        os.setsid()
        os.dup2(1, 2)  # Or whoever reads the executor's errors would wait for the job to end.
        with os.fdopen(spec_fd, "rb") as file:
            spec = Spec.from_json(file.read())
        asyncio.new_event_loop().run_until_complete(run())
    except Exception:
        status.add(status_fd, detail=f"its supervisor failed: {traceback.format_exc(limit=-1)}")
    finally:
        os._exit(0)
