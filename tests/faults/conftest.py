import pytest

from gpuprof.measure import bench
from tests.faults.notebook import Notebook
from tests.magics.conftest import run, shell  # noqa: F401


@pytest.fixture
def book(gpu, shell, run, monkeypatch):  # noqa: F811
    monkeypatch.setattr(bench, "MOST_WARM_UPS", 1)
    return Notebook(gpu, shell, run)
