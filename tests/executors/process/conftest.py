from contextlib import closing

import pytest

from tests.executors.portal import Executor, Portal


@pytest.fixture(scope="module")
def portal():
    with closing(Portal(interval=0.03)) as portal:
        yield portal


@pytest.fixture(scope="module")
def executor(portal, tmp_path_factory):
    folder, env = tmp_path_factory.mktemp("executor"), {"LANG": "C.UTF-8", "REDIS_URL": "redis://secret"}
    with Executor(portal, folder, "--emulate", "2x8", "--as-self", env=env) as executor:
        yield executor
