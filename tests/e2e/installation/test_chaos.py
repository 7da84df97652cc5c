import sys

import pytest

from tests.support.lab import command


@pytest.mark.soak
@pytest.mark.local
@pytest.mark.disruptive
async def test_a_short_chaos_run():
    report = (await command(sys.executable, "-m", "tests.chaos", "--short")).stdout
    assert report.endswith("PASSED\n")
