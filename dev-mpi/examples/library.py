"""The device inside Python, through ctypes. Each rank passes a mebibyte to the next.

    devmpi run -n 4 python3 dev-mpi/examples/library.py

Outside a job its neighbour is the feed. Without `devmpi run`, which lets a program find the
library, put the directory that `devmpi cc --folder` prints in LD_LIBRARY_PATH.
"""

import ctypes
import errno
import os
import struct
from ctypes import c_char_p, c_int, c_size_t, c_ssize_t, c_uint32, c_uint64, c_void_p

LEN = 1 << 20
WORDS = ["count", "datatype", "source", "itag", "comm", "status", "xmit", "done"]


class Slot(ctypes.Structure):
    """`struct devmpi_slot`, in a 64-bit Python."""

    _fields_ = (
        ("tag", c_uint32 * 3),
        ("userdata", c_void_p),
        *((name, c_uint32) for name in WORDS),
        ("bytes", c_uint64),
    )


library = ctypes.CDLL("libdevmpi.so.0", use_errno=True)
library.devmpi_write.argtypes = (c_int, c_char_p, c_size_t)
library.devmpi_write.restype = c_ssize_t
library.devmpi_alloc.argtypes = (c_size_t,)
library.devmpi_alloc.restype = c_void_p
library.devmpi_free.argtypes = (c_void_p,)
library.devmpi_error.restype = c_char_p


def checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), library.devmpi_error().decode())
    return result


def command(device: int, verb: str, *arguments: int) -> None:
    """Repeats a command that a signal has interrupted, once Python has run its handler."""
    words = struct.pack(f"{1 + len(arguments)}N", ord(verb), *arguments)
    result = -1
    while result < 0:
        result = library.devmpi_write(device, words, len(words))
        if ctypes.get_errno() != errno.EINTR:
            checked(result)


def device_memory(size: int) -> int:
    address: int | None = library.devmpi_alloc(size)
    if address is None:
        raise MemoryError
    return address


def main() -> None:
    device = checked(library.devmpi_open(b"/dev/mpi", os.O_RDWR))
    rank, size = library.devmpi_rank(), library.devmpi_size()
    sent, landed = device_memory(LEN), device_memory(LEN)
    ctypes.memset(sent, rank, LEN)

    ring = (Slot * 2)(
        Slot(userdata=sent, count=LEN, datatype=1, source=(rank + 1) % size, xmit=1),
        Slot(userdata=landed, count=LEN, datatype=1, source=(rank - 1) % size),
    )
    command(device, "r", ctypes.addressof(ring), len(ring))
    command(device, "g")

    message = memoryview((ctypes.c_ubyte * LEN).from_address(landed)).cast("B")
    line = f"{ring[1].bytes} bytes from rank {ring[1].tag[2]}, ending in {message[-1]}"
    os.write(1, f"rank {rank} of {size}: {line}\n".encode())

    library.devmpi_free(sent)
    library.devmpi_free(landed)
    library.devmpi_close(device)


if __name__ == "__main__":
    main()
