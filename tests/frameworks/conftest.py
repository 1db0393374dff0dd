import pytest

from tests.frameworks.drivers import DRIVERS


@pytest.fixture(params=DRIVERS)
def driver(request):
    return DRIVERS[request.param]


@pytest.fixture(params=[name for name, driver in DRIVERS.items() if driver.streams])
def streaming_driver(request):
    return DRIVERS[request.param]
