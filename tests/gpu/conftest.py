import pytest

import gpuprof
from tests.gpu.real import RealGpu


@pytest.fixture(scope="session")
def devices():
    found = gpuprof.devices()
    if not found:
        pytest.skip(f"needs a GPU. {found.notes[0]}")
    return found


@pytest.fixture(autouse=True)
def machine(devices):
    return RealGpu
