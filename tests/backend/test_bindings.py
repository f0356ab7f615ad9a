"""Our constants and protocols against NVIDIA's own modules, which need no GPU to import."""

import pickle
import sys
import types

import pytest

from gpuprof import CudaError
from gpuprof.backend import probe, status
from gpuprof.backend.driver import Driver
from gpuprof.backend.protocols import DriverApi, NvmlApi, NvtxApi
from gpuprof.backend.system import Libraries, System
from tests.fakes import driver as simulated
from tests.fakes.nvml import SimulatedNvml

bindings = pytest.importorskip("cuda.bindings.driver")


def members(protocol):
    return {name for name in [*vars(protocol), *protocol.__annotations__] if name[0] != "_"}


def test_the_real_and_the_simulated_libraries_have_the_protocols_members():
    for protocol, *libraries in [
        (DriverApi, bindings, simulated.SimulatedDriver([])),
        (NvmlApi, pytest.importorskip("pynvml"), SimulatedNvml),
        (NvtxApi, pytest.importorskip("nvtx")),
    ]:
        for library in libraries:
            assert members(protocol) <= set(dir(library))


def test_attribute_codes_are_nvidias():
    for name, code in probe.ATTRIBUTES.items():
        assert bindings.CUdevice_attribute(code).name == f"CU_DEVICE_ATTRIBUTE_{name}"


def test_status_codes_are_nvidias():
    expected = {code: name for code, (name, _) in simulated.STATUSES.items()}
    expected[status.CAPTURE_IMPLICIT] = "CUDA_ERROR_STREAM_CAPTURE_IMPLICIT"
    assert {status.NOT_READY, status.NOT_INITIALIZED, status.CONTEXT_DESTROYED} < set(expected)
    assert {code: bindings.CUresult(code).name for code in expected} == expected


def test_an_unknown_status_is_still_a_cuda_error_and_pickles(gpu):
    gpu.api.fail("cuDeviceTotalMem", 12345)
    with pytest.raises(CudaError, match="cuDeviceTotalMem failed with status 12345") as raised:
        Driver(gpu.api).total_bytes(0)
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_a_folder_named_nvtx_is_not_taken_for_the_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "nvtx", types.ModuleType("nvtx"))
    assert System(Libraries()).nvtx is None
