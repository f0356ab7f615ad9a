"""Device arrays and streams, held to NumPy."""

import gc
import itertools
import pickle
import threading

import ml_dtypes
import numpy as np
import pytest

import gpuprof
from gpuprof.frameworks import dlpack

PLACES = list(itertools.product(["device", "pinned", "mapped"], [False, True]))
MIB = 1 << 20


def noise(shape, dtype="float32", seed=0):
    return (np.random.default_rng(seed).random(shape) * 100).astype(dtype)


class Foreign:
    """Another library's view of our memory, made by slicing a NumPy twin of it."""

    def __init__(self, values, cut=lambda x: x):
        self.owner, self.values = gpuprof.to_device(values), cut(values)
        offset = self.values.ctypes.data - values.ctypes.data
        self.dtype = self.values.dtype
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": self.values.shape,
            "strides": self.values.strides,
            "typestr": self.dtype.str,
            "data": (self.owner.address + offset, False),
        }


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (7,), (5, 33), (4, 5, 3)])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "float16", "int64", "complex128"])
def test_values_survive_the_round_trip(gpu, shape, dtype):
    values = noise(shape, dtype)
    x = gpuprof.to_device(values, pitched=len(shape) > 1)
    assert (x.shape, x.dtype, x.nbytes) == (shape, values.dtype, values.nbytes)
    np.testing.assert_array_equal(x.to_host(), values, strict=True)


def test_copies_run_in_every_direction(gpu):
    for seed, (source, target) in enumerate(itertools.product(PLACES, repeat=2)):
        values = noise((9, 35), seed=seed)
        copy = gpuprof.empty(values.shape, "float32", *target)
        copy.copy_from(gpuprof.to_device(values, *source))
        np.testing.assert_array_equal(
            copy.to_host() if copy.area == "device" else copy.host, values
        )


@pytest.mark.parametrize(
    "cut",
    [
        lambda x: x.T,
        lambda x: x[::-1],
        lambda x: x[1::3, 2:9],
        lambda x: x[::-2, ::-3],
        lambda x: x[:, 4],
        lambda x: x[2:5, 3:8].T,
        lambda x: np.broadcast_to(x[3], (4, 21)),
    ],
)
def test_a_source_may_have_any_strides(gpu, cut):
    source = Foreign(noise((10, 21), "uint8"), cut)
    for array in (source, source.values):
        np.testing.assert_array_equal(gpuprof.to_device(array).to_host(), source.values)


def test_lists_records_and_big_endian_arrays_keep_their_values(gpu):
    assert gpuprof.empty(3, "uint8").copy_from([1, 2, 3]).to_host().tolist() == [1, 2, 3]
    assert gpuprof.to_device(np.array([1, 2], ">i4")).to_host().tolist() == [1, 2]
    records = np.array([(1, 2.5), (3, 4.5)], "i2, f8")
    assert gpuprof.to_device(records).to_host().tolist() == records.tolist()


def test_to_host_fills_the_array_that_it_is_given(gpu):
    values, outs = noise((4, 6)), [np.zeros((4, 6), "f4"), np.zeros((6, 4), "f4").T]
    for out in outs:
        assert gpuprof.to_device(values).to_host(out) is out
        np.testing.assert_array_equal(out, values)


@pytest.mark.parametrize(("area", "pitched"), PLACES)
def test_fill_sets_every_element(gpu, area, pitched):
    cases = {"uint8": 7, "float16": 1.5, "float32": -0.1, "int64": -(2**40), "float64": 0}
    for dtype, value in {**cases, "complex128": 1 + 2j, "bool": True}.items():
        x = gpuprof.empty((5, 37), dtype, area, pitched).fill(value)
        np.testing.assert_array_equal(x.to_host(), np.full((5, 37), value, dtype))


@pytest.mark.parametrize("value", [256, -1, 1.5, np.nan, np.int64(300), "1", None, [1, 2]])
def test_fill_refuses_a_value_that_would_change(gpu, value):
    with pytest.raises(ValueError, match="one value that uint8 holds"):
        gpuprof.empty(4, "uint8").fill(value)


def test_no_value_is_changed_on_its_way_in(gpu):
    for dtype, value in [(ml_dtypes.float8_e4m3fn, 1000), (ml_dtypes.bfloat16, 1e39), ("f4", 1j)]:
        with pytest.raises(ValueError, match="one value that"):
            gpuprof.empty(1, dtype).fill(value)
    with pytest.raises(ValueError, match="int32 cannot hold"):
        gpuprof.empty(2, "int32").copy_from([1.9, -2.5])
    assert np.isnan(gpuprof.empty(1).fill(np.nan).to_host())


def test_a_pointers_view_keeps_its_owners_memory_or_knows_that_it_is_gone(gpu):
    x = gpuprof.empty(64 * MIB, "uint8").fill(3)
    kept, bare = (gpuprof.from_pointer(x.address, 2, "uint8", owner=y) for y in (x, None))
    x.free()
    assert kept.to_host().tolist() == [3, 3]
    kept.free()
    with pytest.raises(gpuprof.FreedError):
        bare.to_host()


def test_pitched_rows_are_aligned_for_textures(gpu):
    x = gpuprof.empty((3, 100, 3), "uint8", pitched=True)
    assert x.pitch >= 300
    assert x.pitch % x.device.texture_alignment_bytes == 0
    assert x.strides == (x.pitch, 3, 1)


def test_a_pointers_view_shares_its_memory_and_never_frees_it(gpu):
    x = gpuprof.to_device(expected := noise((8, 10)))
    window = gpuprof.from_pointer(x.address + 2 * 40 + 4, (3, 5), "float32", pitch=40)
    window.fill(-1)
    window.free()
    expected[2:5, 1:6] = -1
    np.testing.assert_array_equal(x.to_host(), expected)
    assert gpuprof.from_pointer(x.address, 1, "f4").area == "device"
    mapped = gpuprof.empty(4, "f4", "mapped")
    assert gpuprof.from_pointer(mapped.address, 1, "f4").area == "mapped"


def test_a_pointer_must_hold_its_shape(gpu):
    x, on_host = gpuprof.empty(1000, "float32"), np.zeros(4)
    with pytest.raises(ValueError, match="past the end of its allocation"):
        gpuprof.from_pointer(x.address, 1001, "float32")
    with pytest.raises(ValueError, match="pitch is in bytes"):
        gpuprof.from_pointer(x.address, (10, 10), "float32", pitch=10)
    with pytest.raises(ValueError, match="multiples of 4"):
        gpuprof.from_pointer(x.address + 1, 10, "float32")
    for address in (0, 12344, -8, 1 << 70, on_host.ctypes.data):
        with pytest.raises(gpuprof.FreedError, match="knows no memory"):
            gpuprof.from_pointer(address, 1, "float32")


def test_the_tag_is_by_default_the_line_that_made_it(gpu):
    made_here = gpuprof.to_device([1.0])
    assert made_here.tag.startswith("test_arrays.py:")
    assert made_here.tag.endswith(" made_here = gpuprof.to_device([1.0])")
    assert gpuprof.empty(1, tag="frame").tag == "frame"


def test_memory_comes_back_once_whoever_frees_it(gpu):
    gc.collect()
    before = gpu.free_bytes()
    x, dropped = gpuprof.empty(64 * MIB, "uint8"), gpuprof.empty(64 * MIB, "uint8")
    assert gpu.free_bytes() <= before - 128 * MIB
    threads = [threading.Thread(target=x.free) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    x.free()
    del dropped
    assert gpu.free_bytes() == before


def test_use_after_free_is_an_error_that_names_the_tag(gpu):
    x, other = gpuprof.empty(4, area="mapped", tag="gone"), gpuprof.empty(4)
    x.free()
    uses = [x.to_host, x.__dlpack__, lambda: x.fill(0), lambda: other.copy_from(x)]
    uses += [lambda: x.address, lambda: x.host, lambda: x.__cuda_array_interface__]
    for use in uses:
        with pytest.raises(gpuprof.FreedError, match="'gone'"):
            use()
    assert "freed" in repr(x)


def test_borrowed_memory_outlives_free(gpu):
    gc.collect()
    before = gpu.free_bytes()
    x = gpuprof.empty((64, MIB), "uint8")
    address, borrowed = x.address, dlpack.read(x)
    x.free()
    assert (borrowed.address, borrowed.shape, borrowed.on_device) == (address, (64, MIB), True)
    assert gpu.free_bytes() < before
    del borrowed
    assert gpu.free_bytes() == before

    pinned = gpuprof.to_device([1.0, 2.0], "pinned")
    views = pinned.host, np.from_dlpack(pinned)
    pinned.free()
    assert [view.tolist() for view in views] == [[1.0, 2.0]] * 2


def test_a_failed_allocation_gives_the_bytes_asked_for_and_free(gpu):
    with pytest.raises(gpuprof.CudaError) as raised:
        gpuprof.empty(10**12, "float32")
    assert raised.value.name == "CUDA_ERROR_OUT_OF_MEMORY"
    assert "4,000,000,000,000 bytes were asked for" in str(raised.value)
    assert f"{gpu.free_bytes():,} were free" in str(raised.value)
    for shape, area in (((1 << 40, 1 << 40), "device"), (10**14, "pinned")):
        with pytest.raises(gpuprof.CudaError, match=r"asked for .* were free"):
            gpuprof.empty(shape, "uint8", area)
    assert gpuprof.to_device([5]).to_host() == [5]


def test_work_on_a_stream_is_only_queued_and_is_waited_for_by_to_host(gpu):
    stream = gpuprof.Stream(non_blocking=True)
    x, pinned = gpuprof.empty(1000).fill(0), gpuprof.empty(1000, area="pinned").fill(3)
    gpu.spin(100, stream.handle)
    began = gpu.now_ms()
    x.copy_from(pinned, stream=stream)
    assert gpu.now_ms() - began < 50
    assert (x.to_host() == 3).all()
    assert gpu.now_ms() - began > 90


def test_one_stream_can_wait_for_another(gpu):
    first, second = gpuprof.Stream(non_blocking=True), gpuprof.Stream(non_blocking=True)
    gpu.spin(50, first.handle)
    began = gpu.now_ms()
    second.wait_for(first)
    second.synchronize()
    assert gpu.now_ms() - began > 45


def test_a_dlpack_consumers_stream_waits_for_the_arrays_work(gpu):
    ours, theirs = gpuprof.Stream(non_blocking=True), gpuprof.Stream(non_blocking=True)
    x = gpuprof.empty(4)
    gpu.spin(50, ours.handle)
    began = gpu.now_ms()
    x.fill(1, stream=ours).__dlpack__(stream=theirs.handle)
    theirs.synchronize()
    assert gpu.now_ms() - began > 45
    assert x.__cuda_array_interface__["stream"] == ours.handle


@pytest.mark.parametrize(
    "make",
    [
        lambda: gpuprof.empty(MIB),
        lambda: gpuprof.empty(MIB, area="pinned"),
        lambda: gpuprof.Texture(noise((64, 64))),
        lambda: gpuprof.Stream(),
    ],
)
def test_dropping_what_we_own_does_not_destroy_a_graph_capture(gpu, make):
    x, stream = make(), gpu.stream()
    with gpu.capture(stream) as graph:
        gpu.spin(1, stream)
        del x
    assert graph.valid


def reset_under_an_array(gpu):
    gpu.start()
    x = gpuprof.empty(4)
    gpu.reset()
    assert gpuprof.to_device([7]).to_host() == [7]
    with pytest.raises(gpuprof.FreedError, match="device was reset"):
        x.to_host()
    x.free()


def test_a_device_reset_ends_its_arrays_and_new_ones_work(in_new_process):
    in_new_process(reset_under_an_array)


def start_cuda_ourselves(gpu):
    assert gpuprof.to_device([7]).to_host() == [7]
    assert int(gpu.api.cuCtxGetCurrent()[1]) == 0


def test_the_toolbox_starts_cuda_and_leaves_no_context_current(in_new_process):
    in_new_process(start_cuda_ourselves)


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda: gpuprof.empty((2, -1)), ValueError, "negative"),
        (lambda: gpuprof.empty(1e6), TypeError, "whole numbers"),
        (lambda: gpuprof.empty(4, object), TypeError, "numeric dtype"),
        (lambda: gpuprof.empty(4, area="gpu"), ValueError, "'device', 'pinned' or 'mapped'"),
        (lambda: gpuprof.empty(4, pitched=True), ValueError, "two dimensions"),
        (lambda: gpuprof.to_device(["a"]), TypeError, "array of numbers"),
        (lambda: gpuprof.to_device(np.ma.masked_less([1, 2], 2)), TypeError, "filled"),
        (lambda: gpuprof.empty(4).copy_from(np.zeros(5, "f4")), ValueError, "equal shapes"),
        (lambda: gpuprof.empty(4).copy_from(np.zeros(4)), TypeError, "float64 and float32"),
        (lambda: np.asarray(gpuprof.empty(4)), TypeError, "to_host"),
        (lambda: pickle.dumps(gpuprof.empty(4)), TypeError, "to_host"),
        (lambda: gpuprof.empty(4).fill(0, stream="a"), TypeError, "stream= takes"),
    ],
)
def test_a_mistake_with_an_array_is_named(gpu, mistake, error, words):
    with pytest.raises(error, match=words):
        mistake()
