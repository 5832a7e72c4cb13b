import pytest

from tests.calls.fixtures import subject


@pytest.fixture(params=["x86_64", "powerpc"])
def leased(request, lab):
    with lab.lease(request.param) as device:
        yield device


@pytest.fixture
def lib(leased):
    return leased.load(subject(leased.target))
