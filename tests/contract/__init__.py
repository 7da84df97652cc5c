"""What a trainer can observe, as one set of tests for the real cluster and for `FakeCluster`.

tests/e2e/sdk/test_contract.py and tests/unit/testing/test_contract.py each give it a `cluster`.
"""

import pytest

pytest.register_assert_rewrite("tests.contract.suite")
