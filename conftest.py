"""Settings shared by tests/ and property_tests/."""

import gc
import os
import signal

from hypothesis import HealthCheck, settings

pytest_plugins = ["cute_utils.testing.plugin"]  # also where the package is not installed

_COMMON = {"deadline": None, "suppress_health_check": [HealthCheck.too_slow], "database": None}
settings.register_profile("quick", max_examples=100, derandomize=True, **_COMMON)
settings.register_profile("long", max_examples=5000, derandomize=False, **_COMMON)
settings.load_profile("quick")

# A shell starts a background job with SIGINT ignored, and the tests of Ctrl-C need it.
signal.signal(signal.SIGINT, signal.default_int_handler)

for _name in [name for name in os.environ if name.startswith("CUTE_UTILS_")]:
    del os.environ[_name]


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk all that the tests have imported
