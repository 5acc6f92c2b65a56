import os
from pathlib import Path

import pytest

from scenarios.broker import Broker, missing_tools
from streamboost.kafka.cluster import Cluster


@pytest.hookimpl(tryfirst=True)  # before xdist reads the marks
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.xdist_group("kafka"))


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    if missing := missing_tools():
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"the Kafka broker needs Java 17 and Maven, and this machine has no {' or '.join(missing)}")
    with Broker(tmp_path_factory.mktemp("broker")) as running:
        yield running


@pytest.fixture
def cluster(broker):
    with Cluster(broker.address) as connected:
        yield connected
