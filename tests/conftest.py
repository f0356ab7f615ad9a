import signal
import subprocess
import sys
from pathlib import Path

import pytest

import gpuprof
from gpuprof.backend.system import Libraries, install
from gpuprof.measure import history
from tests.fakes.gpu import SimulatedGpu

ROOT = Path(__file__).parents[1]


def pytest_configure(config):
    # A shell starts a background job with interrupts ignored, and many tests send one.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--record", action="store_true", help="keep the notebooks' new GPU outputs")


@pytest.fixture(autouse=True)
def clean_slate(monkeypatch):
    monkeypatch.delenv("GPUPROF_DEVICE", raising=False)
    yield
    gpuprof.set_device(None)
    history.clear()
    install(Libraries())


@pytest.fixture
def machine(monkeypatch):
    """The kind of GPU under test. `tests/gpu` puts the real one here."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return SimulatedGpu


@pytest.fixture
def gpu(machine):
    """A GPU on which a framework has already created its context."""
    return machine().start()


@pytest.fixture
def in_new_process(machine):
    """Runs a module's function on a GPU that nobody has touched, for cases that leave a mark."""

    def run(function):
        code = (
            f"from {machine.__module__} import {machine.__name__} as machine\n"
            f"from {function.__module__} import {function.__name__} as function\n"
            "function(machine())"
        )
        child = subprocess.run(
            [sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, timeout=180
        )
        assert child.returncode == 0, child.stdout + child.stderr

    return run
