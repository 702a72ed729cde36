import asyncio
import os
import socket

import pytest

from executors.supervisor import control
from executors.supervisor.console import Terminal


@pytest.mark.parametrize("turns", range(8))
def test_a_viewer_hears_of_the_exit_however_soon_it_follows_the_last_output(turns):
    async def last_message():
        ours, theirs = [await asyncio.open_connection(sock=end) for end in socket.socketpair()]
        shown = asyncio.Event()
        terminal = Terminal(lambda _: shown.set())
        viewing = asyncio.create_task(terminal.attach(*theirs))
        terminal.start()
        os.write(terminal.stdio[1], b"bye")
        await shown.wait()
        for _ in range(turns):
            await asyncio.sleep(0)
        async with asyncio.timeout(10):
            await terminal.finish(3)
            while "exit" not in (message := await control.receive(ours[0])):
                pass
        ours[1].close()
        await viewing
        theirs[1].close()
        return message

    assert asyncio.run(last_message()) == {"exit": 3}
