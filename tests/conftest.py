import os

from hypothesis import HealthCheck, settings

os.environ["STREAMBOOST_CHECK_KERNELS"] = "1"  # each call's dtypes and layout, in subprocesses too
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of hundreds of subprocesses would compile the source again

# No library may look for a cloud's credentials, or report home.
os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}

pytest_plugins = ["tests.runs", "tests.services"]

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
