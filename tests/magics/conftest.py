import sys

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from tests.fakes.torch import SimulatedTorchCuda


@pytest.fixture
def shell(gpu, monkeypatch, tmp_path):
    """A real IPython shell, as in a terminal, with `gpu` and `gpuprof` in its namespace."""
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    shell.run_line_magic("colors", "nocolor")
    shell.push({"gpu": gpu})
    assert shell.run_cell("import gpuprof\n%load_ext gpuprof").success
    yield shell
    shell.run_line_magic("unload_ext", "gpuprof")
    for name in ("last_exc", "last_value", "last_type", "last_traceback"):
        vars(sys).pop(name, None)
    shell.cleanup()
    InteractiveShell.clear_instance()


@pytest.fixture
def run(shell, capsys):
    """Runs a cell. The result has `text`, which is all that it printed."""

    def run(cell):
        capsys.readouterr()
        result = shell.run_cell(cell, store_history=True)
        result.text = "".join(capsys.readouterr())
        return result

    return run


@pytest.fixture
def cuda(gpu, shell, monkeypatch):
    """A stand-in for torch's pool, which cells know as `cuda`."""
    monkeypatch.setitem(sys.modules, "torch.cuda", cuda := SimulatedTorchCuda(gpu))
    shell.push({"cuda": cuda, "MIB": 1 << 20, "GIB": 1 << 30})
    return cuda
