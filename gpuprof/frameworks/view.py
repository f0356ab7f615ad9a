"""Where an array's elements lie, whichever framework it belongs to."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuprof.frameworks.elements import Element


@dataclass(frozen=True, eq=False)
class View:
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    element: Element
    on_device: bool
    owner: Any = field(repr=False)  # keeps the memory alive
    stream: int = 0  # where its producer's work is queued
    stream_owner: Any = field(default=None, repr=False)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.element.size

    def span(self) -> tuple[int, int]:
        """The address of its lowest byte, and the one past its highest."""
        reaches = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        low = self.address + sum(reach for reach in reaches if reach < 0)
        return low, low + sum(map(abs, reaches)) + self.element.size

    def is_dense(self, first_axis: int = 0) -> bool:
        """Whether the axes from this one on lie in C order with no gaps."""
        dense = dense_strides(self.shape, self.element.size)
        return not self.size or all(
            self.shape[axis] == 1 or self.strides[axis] == dense[axis]
            for axis in range(first_axis, len(self.shape))
        )

    def is_aligned(self) -> bool:
        """A kernel that reads a misaligned value faults, and takes the context with it."""
        unit = self.element.storage.alignment
        return not any(offset % unit for offset in (self.address, *self.strides))

    def window(self, starts: Sequence[int], shape: Sequence[int]) -> View:
        offset = sum(start * stride for start, stride in zip(starts, self.strides, strict=True))
        return replace(self, address=self.address + offset, shape=tuple(shape))

    def arranged(self, axes: Sequence[int | None]) -> View:
        """Its axes in this order, with one of length 1 for each None."""
        shape = tuple(1 if axis is None else self.shape[axis] for axis in axes)
        strides = tuple(0 if axis is None else self.strides[axis] for axis in axes)
        return replace(self, shape=shape, strides=strides)

    def as_numpy(self) -> NDArray[Any]:
        """The stored elements, uncopied. Reading those of device memory crashes the process."""
        storage = self.element.storage
        interface = {
            "version": 3,
            "data": (self.address, False),
            "shape": self.shape,
            "strides": self.strides,
            "typestr": f"|V{storage.itemsize}",
        }
        holder: Any = SimpleNamespace(__array_interface__=interface, owner=self.owner)
        return np.asarray(holder).view(storage)


def dense_strides(shape: Sequence[int], itemsize: int) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) * itemsize for axis in range(len(shape)))
