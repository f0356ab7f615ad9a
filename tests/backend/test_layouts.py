"""Our table of offsets, against the headers in NVIDIA's wheels and a real H200's records."""

import collections
import ctypes
import json
import re
import shutil
import subprocess
from importlib import metadata
from types import SimpleNamespace

import numpy as np
import pytest

from gpuprof.backend.cupti import frees, layouts
from gpuprof.backend.cupti import session as cupti
from gpuprof.tracing.activities import Trait
from gpuprof.tracing.decoder import Decoder, joined
from tests.fakes.cupti import site
from tests.recorded import RAW_TRACE

RECORDS = {1: "Memcpy", 2: "Memset", 4: "API", 5: "API", 10: "Kernel", 17: "Overhead"}
RECORDS |= {22: "MemcpyPtoP", 49: "Memory"}
KINDS = {1: "MEMCPY", 2: "MEMSET", 3: "KERNEL", 4: "DRIVER", 5: "RUNTIME", 17: "OVERHEAD"}
KINDS |= {10: "CONCURRENT_KERNEL", 22: "MEMCPY2", 49: "MEMORY2"}


@pytest.fixture(params=["nvidia-cuda-cupti", "nvidia-cuda-cupti-cu12"])
def header(request):
    try:
        files = {file.name: file for file in metadata.files(request.param)}
    except metadata.PackageNotFoundError:
        pytest.skip(f"needs {request.param}")
    return lambda name: re.sub(r"/\*.*?\*/|//[^\n]*", "", files[name].read_text(), flags=re.S)


def definition(text, name):
    end = re.search(rf"\}}\s*{name}\s*;", text)
    return text[text.rfind("typedef", 0, end.start()) : end.end()]


def test_each_field_lies_where_the_compiler_puts_it(header, tmp_path):
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    text, structs, checks = header("cupti_activity.h"), {}, []
    for kind, fields in layouts.FIELDS.items():
        names = re.findall(rf"\}}\s*(CUpti_Activity{RECORDS[kind]}\d*)\s*;", text)
        newest = max(names, key=lambda name: (len(name), name))
        structs[newest] = definition(text, newest)
        for field, (dtype, offset) in fields.items():
            checks.append(f"static_assert(offsetof({newest}, {field}) == {offset});")
            checks.append(f"static_assert(sizeof((({newest}*)0)->{field}) == {dtype[1]});")
    structs = {
        "CUpti_ActivityObjectKindId": definition(text, "CUpti_ActivityObjectKindId")
    } | structs
    body = "\n".join(structs.values())
    enums = set(re.findall(r"\bCU[a-z]\w+", body)) - structs.keys()
    source = [
        "#include <cstddef>\n#include <cstdint>\n#define CUPTILP64",
        "#define PACKED_ALIGNMENT __attribute__((packed, aligned(8)))",
        *(f"typedef uint32_t {name};" for name in enums),
        body,
        *checks,
    ]
    (path := tmp_path / "check.cpp").write_text("\n".join(source))
    compiler = subprocess.run(["g++", "-std=c++17", "-fsyntax-only", path], capture_output=True)
    assert compiler.returncode == 0, compiler.stderr.decode()


def test_a_callbacks_data_lies_where_our_c_reads_it(header):
    class Site(ctypes.Structure):
        _fields_ = tuple(
            (name, ctypes.c_void_p if "*" in kind or "CUcontext" in kind else ctypes.c_uint32)
            for kind, name in re.findall(
                r"([\w ]+[ *])(\w+);\s*(?=.)",
                definition(header("cupti_callbacks.h"), "CUpti_CallbackData"),
            )
        )

    theirs = Site.from_buffer_copy(site(True, 1234, 56))
    assert (theirs.callbackSite, theirs.correlationData, theirs.correlationId) == (1, 1234, 56)


def test_each_of_the_drivers_calls_that_frees_memory_is_held_back(header):
    names = set(re.findall(r"CBID_(cu[A-Z][a-zA-Z]+)", header("cupti_driver_cbid.h")))
    held = set(filter(frees.CALLS.fullmatch, names))
    assert len(held) == 16  # so none is misspelt
    freeing = {name for name in names if re.match(r"cuMem\w*(Free|Unmap|Release|Trim)", name)}
    assert freeing - held == {"cuMemAddressFree"}  # whose range has no memory behind it


def test_our_numbers_are_the_headers(header):
    text = header("cupti_activity.h") + header("cupti_driver_cbid.h") + header("cupti_result.h")
    values = dict(re.findall(r"CUPTI_(\w+)\s*=\s*(\d+)\s*,", text))
    expected = {f"ACTIVITY_KIND_{name}": kind for kind, name in KINDS.items()} | {
        "DRIVER_TRACE_CBID_cuDeviceTotalMem_v2": cupti.CANARY,
        "ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER": cupti._ZEROED_BUFFERS,
        "ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED": cupti._HELD,
        "ERROR_NOT_COMPATIBLE": cupti._NOT_COMPATIBLE,
    }
    assert {name: int(values[name]) for name in expected} == expected
    attributes = re.findall(r"ACTIVITY_ATTR_(\w+)", definition(text, "CUpti_ActivityAttribute"))
    assert attributes[cupti._PER_THREAD_BUFFERS] == "PER_THREAD_ACTIVITY_BUFFER"
    assert set(layouts.FIELDS) < set(KINDS)
    assert int(values["DRIVER_TRACE_CBID_SIZE"]) < cupti.MOST_CALL_IDS


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *((name, "launch") for name in ("cudaLaunchKernelExC", "cuGraphLaunch", "cuMemcpyDtoH")),
        *((name, "wait") for name in ("cudaDeviceSynchronize", "cuEventSynchronize")),
        *((name, "allocation") for name in ("cudaMalloc", "cuMemHostAlloc", "cudaHostAlloc")),
        *((name, "loading") for name in ("cuLibraryLoadData", "cudaGraphInstantiate")),
        *((name, None) for name in ("cuLaunchHostFunc", "cuEventQuery", "cuModuleGetLoadingMode")),
        *((name, None) for name in ("cudaGraphAddMemcpyNode", "cuMemGetAllocationGranularity")),
    ],
)
def test_calls_are_told_apart(name, kind):
    assert cupti.call_kind(name) == kind


def test_a_real_cards_records_decode_to_what_torch_profiler_saw():
    recording = np.load(RAW_TRACE)
    about = json.loads(recording["about"].item())
    sizes = {int(kind): size for kind, size in about["sizes"].items()}
    names = {int(at): ctypes.create_string_buffer(n.encode()) for at, n in about["names"].items()}
    buffers = [recording[name] for name in recording.files if name != "about"]
    for buffer in buffers:
        words = buffer.view(np.uint64)
        for address, text in names.items():
            words[words == address] = ctypes.addressof(text)

    def next_record(buffer, offset):
        following = offset + sizes[buffer[offset]]
        return following if following < len(buffer) else None

    call_names = {(kind, number): name for kind, number, name in about["calls"]}
    decoder = Decoder(SimpleNamespace(next_record=next_record, call_names=call_names))
    work, calls = map(joined, zip(*map(decoder.decode, buffers), strict=True))
    kernels = work[decoder.activities.are(work, "kernel")]
    lengths_us = (kernels["end"] - kernels["start"]) / 1e3
    ours = [decoder.activities[number].name for number in kernels["activity"]]
    theirs, their_us = zip(*about["torch_profiler"], strict=True)
    assert collections.Counter(ours) == collections.Counter(theirs)
    assert lengths_us.sum() == pytest.approx(sum(their_us), rel=0.02)
    assert lengths_us[ours.index("spin")] == pytest.approx(2000, abs=2)
    upload = work[decoder.activities.have(work, Trait.FROM_HOST | Trait.PAGEABLE)]
    assert upload["nbytes"].tolist() == [4 << 20]
    assert np.isin(work["correlation"], calls["correlation"]).all()
    assert decoder.met_canary
