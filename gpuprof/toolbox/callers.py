"""The user's line that called the toolbox."""

from __future__ import annotations

import linecache
import os
import re
import sys
from types import FrameType


def _users_frame() -> FrameType:
    frame = sys._getframe()
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith("gpuprof."):
        frame = frame.f_back
    return frame


def _place(frame: FrameType) -> str:
    filename = frame.f_code.co_filename
    # A cell's file name is a hash. IPython knows its number.
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    count = getattr(getattr(shell, "compile", None), "_filename_map", {}).get(filename)
    return f"{os.path.basename(filename) if count is None else f'In[{count}]'}:{frame.f_lineno}"


def place() -> str:
    """Such as `life.py:12` or `In[3]:2`."""
    return _place(_users_frame())


def tag(given: str | None) -> str:
    """An allocation's tag: the one given, or the place and text of the line that made it."""
    if given is not None:
        if not isinstance(given, str):
            raise TypeError(f"tag= takes text, not {type(given).__name__}.")
        return given
    frame = _users_frame()
    text = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
    return re.sub(r"\s+", " ", f"{_place(frame)} {text}").strip()
