import pytest

from tests.cluster import workers


@pytest.fixture(scope="package")
def cluster_client():
    with workers.local_client() as client:
        yield client


@pytest.fixture
def client(cluster_client):
    """Two workers that share one simulated card, on which neither has a context yet."""
    cluster_client.wait_for_workers(2, timeout=60)
    for name in (0, 1):
        workers.task(cluster_client, name, workers.simulate, [workers.card(0, used_bytes=1 << 30)])
    return cluster_client
