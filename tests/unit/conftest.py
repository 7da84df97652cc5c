import gc

import pytest


@pytest.fixture(scope="session", autouse=True)
def _collect_garbage_seldom():
    """Each simulation leaves many cycles, and a search for them would walk all that is imported."""
    gc.freeze()
    gc.set_threshold(50_000)
