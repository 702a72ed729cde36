import pytest

from tests.executors.contract import Contract

pytestmark = pytest.mark.live


class TestProcess(Contract):
    pass
