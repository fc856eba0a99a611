import pytest
from bench import echo_policy


@pytest.fixture(scope="module")
def echo():
    return echo_policy()
