import pytest

from rollcage.testing import FakeCluster


@pytest.fixture
def cluster():
    with FakeCluster() as cluster:
        yield cluster
