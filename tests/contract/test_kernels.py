"""Kernels and textures, held to NumPy."""

import ctypes
import sys

import numpy as np
import pytest

import gpuprof
from tests.contract.test_arrays import Foreign, noise

SOURCE = """
extern "C" __global__ void scale(const float* x, float* y, float by, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] * by;
}
struct Pair { short a; double b; };
__global__ void gather(double* out, signed char a, unsigned long long b, Pair c, bool d, double e,
                       const void* f) {
    out[0] = a, out[1] = b >> 32, out[2] = c.a + c.b, out[3] = d, out[4] = e, out[5] = !f;
}
__global__ void reverse(int* x) {
    extern __shared__ int staged[];
    staged[20000 + threadIdx.x] = x[threadIdx.x];
    __syncthreads();
    x[threadIdx.x] = staged[20000 + blockDim.x - 1 - threadIdx.x];
}
__global__ void crash() { __trap(); }
// __global__ void commented_out() {}
template <class T> __global__ void set(T* x) { *x = T(5) / 2; }
"""
SAMPLE = """
template <class T> __global__ void sample(cudaTextureObject_t image, T* out) {
    int x = threadIdx.x, y = blockIdx.x;
    out[y * blockDim.x + x] = tex2D<T>(image, x - 2, y - 2);
}
"""


@pytest.fixture
def scale(gpu):
    return gpuprof.Kernel(SOURCE, "scale")


def test_a_kernel_computes_what_numpy_does(scale):
    values, stream = noise(1000), gpuprof.Stream()
    for x in (gpuprof.to_device(values), gpuprof.to_device(values, "mapped"), Foreign(values)):
        y = gpuprof.empty(1000)
        scale.launch(gpuprof.grid_for(1000, 256), 256, x, y, 3, 1000, stream=stream)
        np.testing.assert_array_equal(y.to_host(), values * np.float32(3))


def test_a_launch_on_a_frameworks_stream_stays_in_order_with_our_arrays(gpu, scale):
    theirs, ours = gpuprof.Stream(non_blocking=True), gpuprof.Stream()
    x, y = Foreign(noise(4)), gpuprof.empty(4)
    x.__cuda_array_interface__["stream"] = theirs.handle
    gpu.spin(50, theirs.handle)
    began = gpu.now_ms()
    scale.launch(1, 4, x, y, 1, 4)
    ours.wait_for(None)
    np.testing.assert_array_equal(y.to_host(stream=ours), x.values)
    assert gpu.now_ms() - began > 45


def test_bytes_are_not_taken_for_wider_integers(gpu):
    with pytest.raises(TypeError, match="holds uint8"):
        gpuprof.Kernel(SOURCE, "reverse").launch(1, 4, gpuprof.empty(4, "uint8"))


def test_each_kind_of_argument_arrives(gpu):
    class Pair(ctypes.Structure):
        _fields_ = (("a", ctypes.c_short), ("b", ctypes.c_double))

    gather, out = gpuprof.Kernel(SOURCE, "gather"), gpuprof.empty(6, "float64")
    record = np.array((2, 0.5), np.dtype("i2, f8", align=True))[()]
    for values in [
        (out, -3, 7 << 32, Pair(2, 0.5), True, 0.1, None),
        (out.address, np.int8(-3), ctypes.c_uint64(7 << 32), record, np.True_, np.float64(0.1), 0),
    ]:
        out.fill(0)
        gather.launch(1, 1, *values, sync=True)
        assert out.to_host().tolist() == [-3, 7, 2.5, 1, 0.1, 1]


def test_templates_namespaces_and_options_are_understood(gpu):
    x, n = gpuprof.empty(1), gpuprof.empty(1, "int32")
    gpuprof.Kernel(SOURCE, "set<float>").launch(1, 1, x)
    source = "namespace a { __global__ void put(int* x) { *x = VALUE; } }"
    gpuprof.Kernel(source, "a::put", options=["-DVALUE=9"]).launch(1, 1, n)
    assert (x.to_host()[0], n.to_host()[0]) == (2.5, 9)


def test_kernels_of_one_source_share_its_globals(gpu):
    source = """__device__ int kept;
    __global__ void put(int value) { kept = value; }
    __global__ void get(int* out) { *out = kept; }"""
    out = gpuprof.empty(1, "int32")
    gpuprof.Kernel(source, "put").launch(1, 1, 42)
    gpuprof.Kernel(source, "get").launch(1, 1, out)
    assert out.to_host() == [42]


def test_shared_memory_past_the_default_limit_needs_no_opting_in(gpu):
    x = gpuprof.to_device(np.arange(64, dtype="int32"))
    gpuprof.Kernel(SOURCE, "reverse").launch(1, 64, x, shared_bytes=90_000)
    assert x.to_host().tolist() == list(range(63, -1, -1))


def test_a_compile_error_shows_the_log_with_the_users_line(gpu):
    with pytest.raises(gpuprof.CompileError, match=r"(?s)'f' does not compile.*misspelt") as raised:
        gpuprof.Kernel("\n\n__global__ void f() { misspelt = 1; }", "f")
    assert "source.cu(3)" in raised.value.log or "<stdin>:3:" in raised.value.log


def test_an_unknown_name_lists_the_kernels(gpu):
    with pytest.raises(gpuprof.CompileError, match=r"'scael'.*: scale, gather, reverse, crash\."):
        gpuprof.Kernel(SOURCE, "scael")


@pytest.mark.parametrize(
    ("grid", "block", "shared_bytes", "words"),
    [
        (1, (64, 32), 0, "2,048 threads, and the limit is 1,024"),
        (1, (1, 1, 65), 0, "block's z is 65, and must be from 1 to 64"),
        ((1, 70_000), 1, 0, "grid's y is 70,000, and must be from 1 to 65,535"),
        (0, 1, 0, "grid's x is 0"),
        ((1, 1, 1, 1), 1, 0, "4 axes"),
        (1, 1, 1 << 20, "shared_bytes is 1,048,576, and must be from 0 to"),
    ],
)
def test_a_bad_launch_names_the_kernel_the_line_and_the_limit(
    scale, grid, block, shared_bytes, words
):
    x, line = gpuprof.empty(1), sys._getframe().f_lineno + 2
    with pytest.raises(gpuprof.LaunchError, match=words) as raised:
        scale.launch(grid, block, x, x, 1, 1, shared_bytes=shared_bytes)
    assert f"kernel 'scale' at test_kernels.py:{line} " in str(raised.value)


def test_wrong_arguments_are_refused_before_the_launch(scale):
    x, y, freed = gpuprof.to_device(noise(4)), gpuprof.empty(4).fill(0), gpuprof.empty(4)
    freed.free()
    for values, error, words in [
        ((x, y, 1), TypeError, r"4 arguments \(pointer to float32, .*int32\), and was given 3"),
        ((x, y, np.float64(1), 4), TypeError, "argument 3 .* 8 bytes, not 4"),
        ((x, y, 1, np.int64(4)), TypeError, "argument 4 .* 8 bytes, not 4"),
        ((x, y, 1, np.float32(4)), TypeError, "misread"),
        ((x, y, 1, 4.0), TypeError, "whole number"),
        ((x, y, 1, 2**31), ValueError, "does not fit"),
        ((x, y, 1e39, 4), ValueError, "does not fit"),
        ((x, y, x, 4), TypeError, "pass a number"),
        ((4, y, 1, 4), TypeError, "no address"),
        ((noise(4), y, 1, 4), TypeError, "on the host"),
        ((gpuprof.empty(4, "float64"), y, 1, 4), TypeError, "holds float64"),
        ((gpuprof.empty(4, "int32"), y, 1, 4), TypeError, "holds int32"),
        ((gpuprof.empty(4, area="pinned"), y, 1, 4), TypeError, "mapped"),
        ((Foreign(noise(8), lambda x: x[::2]), y, 1, 4), ValueError, "not contiguous"),
        ((gpuprof.Texture(noise(4)), y, 1, 4), TypeError, "cudaTextureObject_t"),
        ((freed, y, 1, 4), gpuprof.FreedError, "argument 1 .* was freed"),
    ]:
        with pytest.raises(error, match=f"kernel 'scale' .*{words}"):
            scale.launch(1, 4, *values)
    assert not y.to_host().any()


def fault_in_a_kernel(gpu):
    gpu.start()
    x, crash = gpuprof.empty(1), gpuprof.Kernel(SOURCE, "crash")
    with pytest.raises(
        gpuprof.CudaError, match=r"^The launch of kernel 'crash' at test_"
    ) as raised:
        crash.launch(1, 1, sync=True)
    assert raised.value.needs_restart
    with pytest.raises(gpuprof.CudaError, match=r"^Work queued before the launch"):
        crash.launch(1, 1, sync=True)
    x.free()


def test_sync_catches_a_fault_and_blames_the_right_kernel(in_new_process):
    in_new_process(fault_in_a_kernel)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((9,), "float32"), ((5, 7), "uint8"), ((5, 7, 2), "int16"), ((1, 7, 4), "float16")],
)
def test_a_texture_is_copied_to_and_from_the_host_the_device_and_its_like(gpu, shape, dtype):
    first, second = noise(shape, dtype), noise(shape, dtype, seed=1)
    texture = gpuprof.Texture(first)
    assert (texture.shape, texture.dtype, texture.channels) == (shape, dtype, (*shape, 1, 1)[2])
    np.testing.assert_array_equal(texture.to_host(), first)
    texture.copy_from(gpuprof.to_device(second, pitched=len(shape) > 1))
    np.testing.assert_array_equal(gpuprof.to_device(texture).to_host(), second)
    np.testing.assert_array_equal(gpuprof.Texture(texture).to_host(), second)
    np.testing.assert_array_equal(
        gpuprof.Texture(Foreign(first, np.flip)).to_host(), np.flip(first)
    )


@pytest.mark.parametrize(
    ("c_type", "dtype", "channels"),
    [("float", "f4", ()), ("short", "i2", ()), ("uchar4", "u1", (4,))],
)
def test_a_texture_is_clamped_point_sampled_and_in_pixels(gpu, c_type, dtype, channels):
    image, sample = noise((5, 7, *channels), dtype), gpuprof.Kernel(SAMPLE, f"sample<{c_type}>")
    out, padding = gpuprof.empty((9, 11, *channels), dtype), [(2, 2)] * 2 + [(0, 0)] * len(channels)
    for options, mode in (({}, "edge"), ({"edges": "border"}, "constant")):
        sample.launch(9, 11, gpuprof.Texture(image, **options), out)
        np.testing.assert_array_equal(out.to_host(), np.pad(image, padding, mode))


@pytest.mark.parametrize(
    ("image", "options", "error", "words"),
    [
        (np.zeros((2, 2, 3), "u1"), {}, ValueError, "fourth channel"),
        (np.zeros((0, 2), "u1"), {}, ValueError, r"not \(0, 2\)"),
        (np.zeros((2, 2)), {}, TypeError, "float32, not float64"),
        (np.zeros((1, 1 << 20), "u1"), {}, ValueError, "at most"),
        (np.zeros((2, 2), "u1"), {"filter": "linear"}, ValueError, "as_float"),
        (np.zeros((2, 2), "f4"), {"edges": "wrap"}, ValueError, "normalized=True"),
    ],
)
def test_a_mistake_with_a_texture_is_named(gpu, image, options, error, words):
    with pytest.raises(error, match=words):
        gpuprof.Texture(image, **options)


def test_a_freed_texture_gives_its_memory_back_and_cannot_be_used(gpu):
    texture = gpuprof.Texture(np.zeros((4096, 4096), "f4"), tag="image")
    before = gpu.free_bytes()
    texture.free()
    assert gpu.free_bytes() >= before + texture.nbytes
    with pytest.raises(gpuprof.FreedError, match=r"Texture \('image'\)"):
        texture.to_host()
