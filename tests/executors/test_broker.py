import queue
import shutil
import socket
import subprocess
import threading

import pytest

from executors import broker
from executors.broker import executor_prefix, make_app, wake
from executors.protocol import DRAIN_TASK, LAUNCH_TASK, QUEUE, Phase
from tests.executors.portal import Executor, Portal
from tests.support import free_port, require, wait_until


@pytest.fixture
def folder_url(tmp_path):
    return f"folder://{tmp_path}/a broker"


@pytest.fixture
def redis_url(tmp_path):
    program, port = require(shutil.which("redis-server"), "redis-server"), free_port()

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    command = [program, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as server:
        try:
            wait_until(listening, "Redis")
            yield f"redis://127.0.0.1:{port}/0"
        finally:
            server.kill()


def take_all(url, name):
    with make_app("test", url, executor_prefix(name)).connection_for_read() as connection:
        messages = iter(lambda: connection.default_channel.basic_get(QUEUE, no_ack=True), None)
        return [message.payload[0][0] for message in messages]


@pytest.mark.parametrize("kind", ["folder_url", "redis_url"])
def test_a_wake_up_reaches_only_the_executor_named(kind, request):
    url = request.getfixturevalue(kind)
    for name, attempt in [("a", 1), ("a.b", 2), ("a", 3)]:
        wake(url, name, LAUNCH_TASK, attempt)
    assert (take_all(url, "a"), take_all(url, "a.b")) == ([1, 3], [2])


@pytest.mark.live
@pytest.mark.parametrize("kind", ["folder_url", "redis_url"])
def test_tasks_make_an_executor_sync_without_its_timer(kind, request, tmp_path):
    url, portal = request.getfixturevalue(kind), Portal(interval=3600)
    request.addfinalizer(portal.close)
    with Executor(portal, tmp_path, "--emulate", "1x1", "--as-self", "--broker", url):
        attempt = portal.submit(["sleep", "600"])
        wake(url, "test", LAUNCH_TASK, attempt)
        portal.wait_for(attempt, Phase.RUNNING)
        portal.stop(attempt)
        portal.interval = 0.03
        wake(url, "test", DRAIN_TASK, attempt)
        assert portal.exited(attempt).exit_code == 143


def test_unread_messages_are_bounded_and_the_newest_kept(folder_url, monkeypatch):
    monkeypatch.setattr(broker, "FOLDER_BACKLOG", 5)
    for attempt in range(12):
        wake(folder_url, "a", LAUNCH_TASK, attempt)
    assert take_all(folder_url, "a") == [7, 8, 9, 10, 11]


def test_racing_readers_take_each_message_once(folder_url):
    taken, done = queue.SimpleQueue(), threading.Event()

    def read():
        while not done.wait(0.001):
            for attempt in take_all(folder_url, "a"):
                taken.put(attempt)

    readers = [threading.Thread(target=read) for _ in range(2)]
    for reader in readers:
        reader.start()
    try:
        for attempt in range(200):
            wake(folder_url, "a", LAUNCH_TASK, attempt)
        wait_until(lambda: taken.qsize() >= 200, "every message")
    finally:
        done.set()
        for reader in readers:
            reader.join()
    assert sorted(taken.get() for _ in range(taken.qsize())) == list(range(200))


def test_a_broker_that_never_answers_costs_one_timeout(monkeypatch, caplog):
    monkeypatch.setattr(broker, "SOCKET_TIMEOUT", 0.05)
    monkeypatch.setattr(broker, "REST_AFTER_FAILURE", 600)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        for attempt in range(3):
            wake(f"redis://127.0.0.1:{mute.getsockname()[1]}", "a", LAUNCH_TASK, attempt)
    assert caplog.text.count("Could not wake") == 1
