"""Recordings from a real GPU."""

from tests.conftest import ROOT

RAW_TRACE = ROOT / "tests/recordings/trace.npz"
FIRST_PROFILE = ROOT / "tests/recordings/profile-2.gpuprof"
