"""CUPTI's two buffer callbacks, as a few machine instructions.

CUPTI calls them while the driver holds a lock. A Python callback would wait there for the GIL, and
so deadlock with any thread that calls CUDA while it holds the GIL. These only move addresses in
and out of a table of 64-bit words, which Python visits when it likes:

    0      buffers asked for          2      EMPTY_SLOTS addresses of empty buffers, or 0
    1      buffers given back         258    FULL_SLOTS pairs of an address and the bytes used
"""

from __future__ import annotations

import ctypes
import mmap
import platform
import sys

# The instructions hold these numbers too.
BUFFER_BYTES = 1 << 20
EMPTY_SLOTS, FULL_SLOTS = 256, 1024
EMPTY_AT = 2
FULL_AT = EMPTY_AT + EMPTY_SLOTS

_X86_START = """
    f30f1efa          endbr64
    49baTABLE         movabs r10, TABLE
    b801000000        mov eax, 1
"""
# void request(uint8_t **buffer, size_t *size, size_t *most_records)
_X86_TAKE = """
    f0410fc102        lock xadd [r10], eax
    0fb6c0            movzx eax, al
    4531db            xor r11d, r11d
    4d875cc210        xchg [r10 + 8*rax + 16], r11
"""
_SYSTEM_V_REQUEST = """
    4c891f            mov [rdi], r11
    48c70600001000    mov qword ptr [rsi], 0x100000
    48c70200000000    mov qword ptr [rdx], 0
    c3                ret
"""
_WINDOWS_REQUEST = """
    4c8919            mov [rcx], r11
    48c70200001000    mov qword ptr [rdx], 0x100000
    49c70000000000    mov qword ptr [r8], 0
    c3                ret
"""
# void complete(CUcontext, uint32_t stream, uint8_t *buffer, size_t size, size_t used)
# The address is stored last, since it tells Python that the pair is there.
_X86_PLACE = """
    f0410fc14208      lock xadd [r10 + 8], eax
    25ff030000        and eax, 1023
    c1e004            shl eax, 4
"""
_SYSTEM_V_COMPLETE = """
    4d89840218080000  mov [r10 + rax + 2072], r8
    4989940210080000  mov [r10 + rax + 2064], rdx
    c3                ret
"""
_WINDOWS_COMPLETE = """
    4c8b5c2428        mov r11, [rsp + 40]
    4d899c0218080000  mov [r10 + rax + 2072], r11
    4d89840210080000  mov [r10 + rax + 2064], r8
    c3                ret
"""
_ARM_START = """
    49000058          ldr x9, #8
    03000014          b #12
    TABLE             .quad TABLE
"""
_ARM_SECOND_WORD = """
    29210091          add x9, x9, #8
"""
_ARM_COUNT = """
    2afd5fc8          ldaxr x10, [x9]
    4b050091          add x11, x10, #1
    2bfd0cc8          stlxr w12, x11, [x9]
    acffff35          cbnz w12, #-12
"""
_ARM_REQUEST = """
    4a1d4092          and x10, x10, #255
    29410091          add x9, x9, #16
    290d0a8b          add x9, x9, x10, lsl #3
    2afd5fc8          ldaxr x10, [x9]
    3ffd0cc8          stlxr w12, xzr, [x9]
    ccffff35          cbnz w12, #-8
    0a0000f9          str x10, [x0]
    0a02a0d2          mov x10, #0x100000
    2a0000f9          str x10, [x1]
    5f0000f9          str xzr, [x2]
    c0035fd6          ret
"""
_ARM_COMPLETE = """
    4a254092          and x10, x10, #1023
    29212091          add x9, x9, #2056
    29110a8b          add x9, x9, x10, lsl #4
    240500f9          str x4, [x9, #8]
    22fd9fc8          stlr x2, [x9]
    c0035fd6          ret
"""

# By Python's name for the processor, which on Windows is AMD64.
LISTINGS = {
    "x86_64": (
        _X86_START + _X86_TAKE + _SYSTEM_V_REQUEST,
        _X86_START + _X86_PLACE + _SYSTEM_V_COMPLETE,
    ),
    "AMD64": (
        _X86_START + _X86_TAKE + _WINDOWS_REQUEST,
        _X86_START + _X86_PLACE + _WINDOWS_COMPLETE,
    ),
    "aarch64": (
        _ARM_START + _ARM_COUNT + _ARM_REQUEST,
        _ARM_START + _ARM_SECOND_WORD + _ARM_COUNT + _ARM_COMPLETE,
    ),
}
_COMPLETE_AT = 128
_COMMIT_AND_RESERVE, _READ_WRITE, _EXECUTE_READ = 0x3000, 0x04, 0x20


def assemble(listing: str, table_address: int) -> bytes:
    digits = "".join(line.split()[0] for line in listing.splitlines() if line)
    return bytes.fromhex(digits.replace("TABLE", table_address.to_bytes(8, "little").hex()))


def private_pages(nbytes: int) -> tuple[mmap.mmap, int]:
    """Zeroed memory that costs nothing until it is touched, and its address."""
    pages = mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY)
    return pages, ctypes.addressof(ctypes.c_char.from_buffer(pages))


def install(table_address: int) -> tuple[int, int]:
    """The address of each callback, in a page that is never freed. Raises OSError."""
    if (processor := platform.machine()) not in LISTINGS:
        raise OSError(f"gpuprof has none for the processor {processor!r}")
    request, complete = (assemble(listing, table_address) for listing in LISTINGS[processor])
    address = _executable(request.ljust(_COMPLETE_AT, b"\0") + complete)
    return address, address + _COMPLETE_AT


def _executable(code: bytes) -> int:
    size = ctypes.c_size_t(mmap.PAGESIZE)
    if sys.platform == "win32":  # where a mapped view could not become executable
        kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
        kernel32.VirtualAlloc.restype = ctypes.c_void_p
        if not (address := kernel32.VirtualAlloc(None, size, _COMMIT_AND_RESERVE, _READ_WRITE)):
            raise ctypes.WinError(ctypes.get_last_error())
        ctypes.memmove(address, code, len(code))
        before = ctypes.byref(ctypes.c_ulong())
        if not kernel32.VirtualProtect(ctypes.c_void_p(address), size, _EXECUTE_READ, before):
            raise ctypes.WinError(ctypes.get_last_error())
        return int(address)
    page, address = private_pages(mmap.PAGESIZE)
    page.write(code)
    if ctypes.CDLL(None).mprotect(ctypes.c_void_p(address), size, mmap.PROT_READ | mmap.PROT_EXEC):
        raise OSError("this system's security policy forbids executable memory")
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(page))
    return address
