"""Whatever a user or a driver names is shown as text."""

import pytest

import gpuprof
from tests.fakes.driver import Card
from tests.faults.test_files import KINDS, record_of
from tests.records.samples import HOSTILE

NAME = f"'\"></style>{{{{7*7}}}} {{0}} %s $\\oops$ {HOSTILE}"


@pytest.fixture
def gpu(machine):
    gpu = machine([Card(name=NAME, used_bytes=1 << 30, processes={7: 1 << 29})]).start()
    gpu.nvml.values["process_name"] = NAME
    return gpu


def assert_is_text(record):
    page, text = record._repr_html_(), repr(record)
    assert "&lt;" in page
    assert ("<img src=x" in page, '"></style>{' in page, "\x1b" in text) == (False,) * 3


@pytest.mark.parametrize("kind", KINDS)
def test_in_records(gpu, kind):
    assert_is_text(record := record_of(kind, gpu, NAME))
    if hasattr(record, "plot"):
        record.plot().draw_without_rendering()  # which would choke on the $…$


def test_in_what_the_other_magics_show(book):
    book.names.update(name=NAME, held={NAME: gpuprof.empty(1 << 20)})
    book.run(f"%%cudatime\n{NAME!r}")
    for cell in (
        "r = %gpuinfo",
        "%gpumem -v r",
        f"%gpushow -v r held[{NAME!r}]",
        "r = gpuprof.show(x, label=name)",
        "r = gpuprof.history()",
        f"%%cudaprof -v r --lines\ngpu.spin(0.1, name={NAME!r})",
        "%gpudash -v d\nd.live._monitor.sample()\nd.close()\nr = d._snapshot",
    ):
        result = book.run(cell)
        assert (result.success, "\x1b" in result.text) == (True, False), (cell, result.text)
        assert_is_text(book.names["r"])
