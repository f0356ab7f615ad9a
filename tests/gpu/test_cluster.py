"""Two Dask workers that share the real card."""

import pytest

pytest.importorskip("distributed")

from tests.cluster import workers
from tests.cluster.test_shared_card import *  # noqa: F403


@pytest.fixture(scope="module")
def client(devices):
    if len(devices) > 1:
        pytest.skip("needs one GPU. Set CUDA_VISIBLE_DEVICES.")
    with workers.local_client() as client:
        for name in (0, 1):
            workers.task(client, name, workers.use_real_gpu)
        yield client
