"""Checks of the driver's calls, by their bare numbers. Runs under `beamrig card exec --loopback`."""

import ctypes
import errno
import faulthandler
import mmap
import os
import resource
import select
import signal
import struct
import sys
import threading
import time

LIBC = ctypes.CDLL(None, use_errno=True)
PAGE = 65536
CONTROL, FREE_LIST, WRITE_ADDRESS, ROUTE, RECEIVED = 0x28008, 0x2A000, 0x2C000, 0x28038, 0x28010


def card():
    return os.open("/dev/datadev_0", os.O_RDWR)


def answer(result):
    return result if result >= 0 else -ctypes.get_errno()


def ioctl(fd, call, argument=0):
    return answer(
        LIBC.ioctl(
            fd, ctypes.c_ulong(call), ctypes.c_ulong(argument) if isinstance(argument, int) else argument
        )
    )


def record(layout, *values):
    return ctypes.create_string_buffer(struct.pack(layout, *values), struct.calcsize(layout))


def send(fd, payload, destination=0):
    data = ctypes.create_string_buffer(payload)
    return answer(
        LIBC.write(fd, record("Q6I", ctypes.addressof(data), destination, 2, 0, len(payload), 0, 0), 32)
    )


def receive(fd, room):
    """Gives (frames, error, size, payload)."""
    data = ctypes.create_string_buffer(room)
    entry = record("Q6Ii4x", ctypes.addressof(data), 0, 0, 0, 0, room, 0, 0)
    frames = answer(LIBC.read(fd, entry, 40))
    fields = struct.unpack("Q6Ii4x", entry)
    return frames, fields[4], fields[7], data.raw[: max(fields[7], 0)]


def register(fd, offset, value=None):
    entry = record("QI4x", offset, value or 0)
    assert ioctl(fd, 0x100B if value is None else 0x100A, entry) == 0
    return struct.unpack("QI4x", entry)[1]


def address_of(memory):
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


def gpu_pages(count):
    memory = memoryview(mmap.mmap(-1, (count + 1) * PAGE))
    return memory[-address_of(memory) % PAGE :]


def add_buffer(fd, memory, size=PAGE):
    return ioctl(fd, 0x8002, record("IQI4x", 1, address_of(memory), size))


def map_core(fd):
    return mmap.mmap(fd, 0x8000, offset=2048 * ioctl(fd, 0x1002) + 0x28000)


def eventually(condition):
    end = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.002)


def host_buffers():
    reader, writer = card(), card()
    assert [ioctl(reader, call) for call in (0x1009, 0x1001, 0x100C, 0x100D)] == [6, 2048, 1024, 1024]
    assert ioctl(reader, 0x7777) == ioctl(reader, 0x100B, record("QI4x", 0xFFFC, 0)) == -errno.EPERM
    assert send(writer, b"unclaimed") == 9
    assert ioctl(reader, 0x1004, 1) == 0
    assert ioctl(reader, 0x1004, 2) == ioctl(writer, 0x1004, 1) == -errno.EPERM
    assert receive(reader, 8)[0] == 0
    assert select.select([reader], [writer], [], 0.01) == ([], [writer], [])
    assert [send(writer, b"abc"), send(writer, b"too long"), send(writer, b"x", 2 * 256)] == [
        3,
        8,
        -errno.EPERM,
    ]
    watch = select.poll()
    watch.register(reader, select.POLLIN)
    assert watch.poll(1000) == [(reader, select.POLLIN)]
    assert receive(reader, 4) == (1, 0, 3, b"abc")
    assert receive(reader, 4) == (1, 4, -1, b"")

    # With no receive buffer free the card waits, and the sender runs out in turn.
    assert sum(send(writer, b"%04d" % i) > 0 for i in range(2050)) == 2048
    assert select.select([], [writer], [], 0)[1] == []
    assert [receive(reader, 4)[3] for _ in range(2048)] == [b"%04d" % i for i in range(2048)]


def late_reuse():
    fd, indices = card(), []
    assert ioctl(fd, 0x1004, 1) == 0
    for _ in range(200):
        entry = record("Q6Ii4x", *[0] * 8)
        assert send(fd, b"x") == LIBC.read(fd, entry, 40) == 1
        indices.append(struct.unpack("Q6Ii4x", entry)[3])
        assert ioctl(fd, 1 << 16 | 0x1005, record("I", indices[-1])) == 0
    assert len(set(indices[:65])) == len(set(indices)) == 65
    assert ioctl(fd, 0x1015) == 1024


def sudden_death():
    fd = card()
    if not (child := os.fork()):
        own = card()
        assert ioctl(own, 0x1004, 1) == 0
        assert ioctl(own, 0x1006) >= 0
        assert add_buffer(own, gpu_pages(1)) == 0
        os.kill(os.getpid(), signal.SIGKILL)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
    assert ioctl(fd, 0x1004, 1) == 0
    assert [ioctl(fd, 0x100F), register(fd, CONTROL), register(fd, WRITE_ADDRESS + 4)] == [0, 0, 0]


def gpu_calls(driver):
    fd, memory = card(), gpu_pages(2)
    oldest = driver == "7.4"
    core = map_core(fd)
    assert add_buffer(fd, memory[256:]) == (-errno.EINVAL if driver == "pre-release" else 0)
    assert driver == "pre-release" or ioctl(fd, 0x8003) == 0
    assert add_buffer(fd, memory, 4096) == -errno.EINVAL
    assert add_buffer(fd, memory) == 0
    assert add_buffer(fd, memory, 1 << 17) == -errno.EINVAL
    assert register(fd, CONTROL) == (0x8000 if oldest else 0)
    others = []
    thread = threading.Thread(target=lambda: others.append(ioctl(fd, 0x8004, record("I", 0))))
    thread.start()
    thread.join()
    assert others == [-errno.EBUSY if driver == "released" else 0]
    register(fd, ROUTE, 1)
    if driver == "released":
        core[0x2000:0x2004] = bytes(4)
    assert ioctl(fd, 0x8008, 1) == (-errno.EPERM if oldest else 0)
    assert send(fd, b"hello") == 5
    eventually(lambda: memory[4])
    assert bytes(memory[:8]) + memory[64:69] == struct.pack("II", 0x02000000, 5) + b"hello"
    assert struct.unpack_from("I", core, 0x10) == (register(fd, RECEIVED),) == (1,)
    register(fd, FREE_LIST + 4, 1)  # beyond the count
    assert ioctl(fd, 0x8003) == 0
    assert register(fd, CONTROL) == register(fd, WRITE_ADDRESS + 4) == 0


def pulse():
    """As SLAC's drp_gpu does at each Configure, this frees every buffer and turns writing off and on."""
    fd, memory = card(), gpu_pages(3)
    core = map_core(fd)
    words = memoryview(core).cast("I")
    faulthandler.enable()
    assert [add_buffer(fd, memory[PAGE * buffer :]) for buffer in range(3)] == [0] * 3
    words[0x38 // 4] = 1
    for run in range(1, 21):
        memory[4] = 0
        for buffer in range(3):
            core[0x2000 + 4 * buffer] = 0
        words[2] &= ~0x8000
        words[2] |= 0x8000
        assert send(fd, bytes(run)) == run
        eventually(lambda: memory[4] or memory[PAGE + 4])
        assert memory[4] == run
    core[0x2008] = 1  # and no pulse follows
    assert send(fd, b"x") == 1
    eventually(lambda: memory[PAGE + 4])
    print("held", flush=True)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(8, 1)


def stop_writing():
    register(card(), CONTROL, 0)


globals()[sys.argv[1]](*sys.argv[2:])
print("held")
