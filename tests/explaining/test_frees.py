"""Other threads' frees during a replay, on real threads."""

import ctypes
import threading
import time

import pytest

import gpuprof
from gpuprof.backend.cupti import frees, launches
from gpuprof.errors import GpuprofError
from tests.explaining.test_explain import beside_a_replay, nothing_is_held, reasons
from tests.fakes.cupti import IDS, ON_CALL, site

DOMAIN, FREE = IDS["cuMemFree"]
WITH_THE_GIL = ctypes.PYFUNCTYPE(None, *ON_CALL._argtypes_)


class Free:
    """CUPTI's two callbacks for one call, each on a thread other than the test's."""

    def __init__(self, kind=ON_CALL):
        self._callback, self._kept = kind(launches.shared().address), ctypes.c_uint64()

    def tell(self, is_exit, wait_s=None):
        arguments = None, DOMAIN, FREE, site(is_exit, ctypes.addressof(self._kept), 1)
        thread = threading.Thread(target=self._callback, args=arguments)
        thread.owner = self  # the C writes to `_kept`
        thread.start()
        thread.join(wait_s)
        return thread


@pytest.fixture
def gate(monkeypatch):
    monkeypatch.setattr(frees, "_PATIENCE_S", 0.05)
    frees.shared().watch([FREE])
    return frees.shared()


def test_a_free_waits_for_the_replay(gpu):
    x = gpuprof.empty(4)
    beside_a_replay(gpu, x.free)
    nothing_is_held(gpu)


@pytest.mark.parametrize("kind", [ON_CALL, WITH_THE_GIL], ids=["without the GIL", "with it"])
def test_python_runs_on_while_a_free_waits(gate, kind):
    with gate.held() as is_alone:
        thread = Free(kind).tell(False, 0.1)
        assert (is_alone, thread.is_alive()) == (True, True)
        gate.check()
    thread.join()


def test_it_waits_past_its_limit_while_the_replays_get_on(gate, monkeypatch):
    monkeypatch.setattr(gate.state, "most_naps", 400)
    with gate.held():
        thread, end_s = Free().tell(False, 0), time.monotonic() + 1
        while time.monotonic() < end_s:
            gate.check()
        assert thread.is_alive()
    thread.join()


def test_a_free_that_is_under_way_keeps_a_kernel_from_its_replay(gpu, gate):
    free = Free()

    def work():
        free.tell(False)
        gpu.spin(1, name="beside")
        free.tell(True)
        gpu.spin(1, name="after")

    (name, reason), *others = reasons(gpuprof.explain(work)).items()
    assert (name, "freeing memory" in reason, others) == ("beside", True, [])


def test_a_call_from_an_earlier_trace_does_not_count(gate):
    free = Free()
    free.tell(False)
    gate.watch([FREE])
    free.tell(True)
    with gate.held() as is_alone:
        assert is_alone


def test_a_stuck_replay_says_what_it_changed_and_cuda_survives(gpu, gate, monkeypatch):
    monkeypatch.setattr(gate.state, "most_naps", 20)
    x = gpuprof.empty(4)

    def wait_for_a_free():
        thread = threading.Thread(target=x.free)
        thread.start()
        thread.join()

    gpu.cupti.while_replaying = wait_for_a_free
    with pytest.raises(GpuprofError, match=r"spin.* more than once.*Another thread freed memory"):
        gpuprof.explain(lambda: gpu.spin(1))
    nothing_is_held(gpu)
