"""Device properties against nvidia-smi and torch."""

import subprocess

import pytest

import gpuprof
from gpuprof import Timer
from gpuprof.backend.driver import Driver
from tests.checks import about


def smi(device, fields):
    command = ["nvidia-smi", "-i", device.uuid, "--format=csv,noheader,nounits"]
    return (
        subprocess.check_output([*command, f"--query-gpu={fields}"], text=True).strip().split(", ")
    )


def listing_agrees_with_nvidia_smi(gpu):
    device = gpuprof.devices()[0]
    assert Driver(gpu.api).device_count() is None
    name, version, mode, capability = smi(device, "name,driver_version,compute_mode,compute_cap")
    assert (device.name, device.driver_version) == (name, version)
    assert device.compute_mode == mode.lower().replace("_", " ")
    assert "{}.{}".format(*device.compute_capability) == capability
    free_mib, memory_mhz = map(int, smi(device, "memory.free,clocks.max.memory"))
    assert device.free_bytes / 2**20 == pytest.approx(free_mib, rel=0.01)
    assert device.memory_clock_mhz == memory_mhz


def test_listing_agrees_with_nvidia_smi_and_leaves_cuda_alone(in_new_process):
    in_new_process(listing_agrees_with_nvidia_smi)


def test_properties_agree_with_torch(gpu):
    theirs = pytest.importorskip("torch").cuda.get_device_properties(0)
    ours = gpuprof.devices()[0]
    assert (ours.uuid, ours.total_bytes) == (f"GPU-{theirs.uuid}", theirs.total_memory)
    assert (ours.multiprocessors, ours.warp_size) == (
        theirs.multi_processor_count,
        theirs.warp_size,
    )
    assert ours.l2_bytes == theirs.L2_cache_size
    assert ours.shared_bytes_per_block == theirs.shared_memory_per_block
    assert ours.max_threads_per_multiprocessor == theirs.max_threads_per_multi_processor


def work_on_the_second_device(gpu):
    far, spin = gpu.start(1).stream(), gpu.spin
    second = Driver(gpu.api).current_context()
    gpu.start(0)
    with Timer() as timer, Driver(gpu.api).inside(second):
        spin(50, far)
    assert [device.gpu_ms for device in timer.result.devices] == [about(0), about(50)]


def test_work_on_a_device_that_is_not_current_is_counted(devices, in_new_process):
    if len(devices) < 2:
        pytest.skip("needs two GPUs")
    in_new_process(work_on_the_second_device)
