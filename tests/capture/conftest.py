from importlib.util import find_spec

import pytest

from tests.support import need


@pytest.fixture(scope="session", autouse=True)
def libraries():
    need(find_spec("triton") and find_spec("torch"), "needs torch and triton")
