"""The contract suite, on the real driver."""

import pytest

pytest.register_assert_rewrite("tests.contract")

from tests.contract.test_driver import *  # noqa: E402, F403
from tests.contract.test_timer import *  # noqa: E402, F403
