"""Uses the device through Python's own calls, under `devmpi exec --direct`."""

import ctypes
import mmap
import os
import select
import struct
import subprocess
import time

SIZE = 1 << 20


def address(memory: mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


device = os.open("/dev/mpi", os.O_RDWR)
window, ring = mmap.mmap(device, SIZE), mmap.mmap(-1, 64)
os.write(device, struct.pack("3N", ord("r"), address(ring), 1))
assert select.select([device], [device], [], 0) == ([], [device], [])
with open(device, "wb", buffering=0, closefd=False) as stream:
    for write in (lambda words: os.write(device, words), stream.write):
        ring[:] = struct.pack("3IP2I32x", 0, 0, 0, address(window), SIZE, 1)
        assert write(struct.pack("N", ord("g"))) == struct.calcsize("N")
        assert struct.unpack_from("=3IQ", ring, 44) == (0, 0, 1, SIZE)
        assert any(window[:8])

with open("/dev/bintime", "rb") as clock:
    assert abs(int.from_bytes(clock.read(8), "big") - time.time_ns()) < 60e9
with open("/dev/devmpi/status") as status:
    assert "path 2 split copy\n" in status.read()
# It closes every descriptor that it does not pass on.
assert b"received 2\n" in subprocess.check_output(["cat", "/dev/devmpi/status"])
