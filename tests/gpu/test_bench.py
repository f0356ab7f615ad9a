"""Benchmarks of real frameworks."""

import pytest

from gpuprof import Timer, bench
from tests.gpu.test_framework_arrays import jax, torch  # noqa: F401


def test_data_that_fits_in_l2_is_read_faster_when_warm(torch):
    x = torch.ones(2 << 20, device="cuda")
    y = torch.empty_like(x)
    cold, warm = (bench(lambda: torch.neg(x, out=y), cache=cache) for cache in ("cold", "warm"))
    assert warm.median_ms < 0.9 * cold.median_ms, (cold, warm)


def test_a_large_copy_comes_near_the_cards_peak(torch):
    x = torch.ones(1 << 28, device="cuda")
    result = bench(lambda: x + 1, nbytes=2 * x.nbytes)
    assert 0.7 < result.peak_share < 1, result


def test_jax_is_timed_whole_with_no_block_until_ready(jax):
    x, square = jax.numpy.ones((4096, 4096)), jax.jit(lambda x: x @ x)
    result = bench(lambda: square(x))
    with Timer() as timer:
        jax.block_until_ready([square(x) for _ in range(100)])
    assert result.median_ms == pytest.approx(timer.result.gpu_ms / 100, rel=0.25), result
