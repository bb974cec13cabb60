import os
import signal

import pytest
from hypothesis import HealthCheck, settings

import lanestep
from lanestep.targets.nvidia import driver

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# A shell starts background jobs with Ctrl-C ignored, and the tests that send one would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        try:
            found = driver.device()
        except lanestep.Error as error:
            pytest.skip(f"no GPU: {error}")
        if found.arch != "sm_90":
            pytest.skip(f"no GPU of sm_90: {found.name} is {found.arch}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI, only a missing GPU is a reason to skip."""
    report = yield
    if report.skipped and os.environ.get("LANESTEP_FULL_TESTS") and "no GPU" not in str(report.longrepr):
        report.outcome = "failed"
    return report


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    """A test that takes this holds the emulator and the chip to the same answer."""
    return request.param


@pytest.fixture(scope="session")
def sm90():
    return lanestep.target("sm_90")
