"""The machine code of each processor, run by an emulator as its calling convention has it."""

import struct

import pytest

from gpuprof.backend import callbacks
from gpuprof.backend.callbacks import BUFFER_BYTES, EMPTY_AT, EMPTY_SLOTS, FULL_AT, FULL_SLOTS

unicorn = pytest.importorskip("unicorn")

CODE, STACK, RESULTS, RETURN, TABLE = 0x1000, 0x2800, 0x3000, 0x3800, 0x7F12_3456_0000
REGISTERS = {
    "x86_64": ["RDI", "RSI", "RDX", "RCX", "R8"],
    "AMD64": ["RCX", "RDX", "R8", "R9"],
    "aarch64": ["X0", "X1", "X2", "X3", "X4"],
}


class Processor:
    def __init__(self, name):
        self.name, self.is_arm = name, name == "aarch64"
        mode = (
            (unicorn.UC_ARCH_ARM64, 0) if self.is_arm else (unicorn.UC_ARCH_X86, unicorn.UC_MODE_64)
        )
        self.cpu = unicorn.Uc(*mode)
        self.cpu.mem_map(CODE, 0x3000)
        self.cpu.mem_map(TABLE, 0x5000)
        for i, listing in enumerate(callbacks.LISTINGS[name]):
            self.cpu.mem_write(CODE + 128 * i, callbacks.assemble(listing, TABLE))

    def _set(self, register, value):
        names = unicorn.arm64_const if self.is_arm else unicorn.x86_const
        self.cpu.reg_write(
            getattr(names, f"UC_{'ARM64' if self.is_arm else 'X86'}_REG_{register}"), value
        )

    def write(self, address, *words):
        self.cpu.mem_write(address, struct.pack(f"<{len(words)}Q", *words))

    def read(self, address, count):
        return struct.unpack(f"<{count}Q", self.cpu.mem_read(address, 8 * count))

    def call(self, function, *arguments):
        for register, value in zip(REGISTERS[self.name], arguments, strict=False):
            self._set(register, value)
        self._set(*(("LR", RETURN) if self.is_arm else ("RSP", STACK)))
        self.write(STACK, RETURN, 0, 0, 0, 0, *arguments[4:])  # Windows has a fifth one there
        self.cpu.emu_start(CODE + 128 * function, RETURN, count=100)


@pytest.fixture(params=callbacks.LISTINGS)
def processor(request):
    return Processor(request.param)


def test_each_empty_buffer_is_handed_out_once_and_then_none(processor):
    addresses = [0x5500_0000_0000 + i for i in range(EMPTY_SLOTS)]
    processor.write(TABLE + 8 * EMPTY_AT, *addresses)
    for address in [*addresses, 0, 0]:
        processor.write(RESULTS, 7, 7, 7)
        processor.call(0, RESULTS, RESULTS + 8, RESULTS + 16)
        assert processor.read(RESULTS, 3) == (address, BUFFER_BYTES, 0)
    assert processor.read(TABLE, 2) == (EMPTY_SLOTS + 2, 0)


def test_full_buffers_go_round_their_ring(processor):
    processor.write(TABLE + 8, FULL_SLOTS - 1)
    for address, used in ((0x5500_0000_0000, 216), (0x6600_0000_0000, 40)):
        processor.call(1, 0, 0, address, BUFFER_BYTES, used)
    ring = processor.read(TABLE + 8 * FULL_AT, 2 * FULL_SLOTS)
    assert ring[-2:] + ring[:2] == (0x5500_0000_0000, 216, 0x6600_0000_0000, 40)
    assert not any(ring[2:-2] + processor.read(TABLE + 8 * EMPTY_AT, EMPTY_SLOTS))
