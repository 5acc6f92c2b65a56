import os

from hypothesis import HealthCheck, settings

os.environ["STREAMBOOST_CHECK_KERNELS"] = "1"  # each call's dtypes and layout, in subprocesses too

pytest_plugins = ["tests.runs"]

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
