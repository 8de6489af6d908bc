"""What cameras send, packed from SLAC's descriptions with no code of beamrig's.

As a program, it prints the frames of one run from /dev/datadev_0.
"""

import ctypes
import fcntl
import os
import select
import struct

import numpy as np


def width_code(line):
    return line.bit_length() - 2


def head(line, sequence):
    return bytes([width_code(line) << 4 | 1, sequence % 256]).ljust(line, b"\0")


def sub_frame(line, stream, data):
    tail = struct.pack("<IBBBB", len(data), stream, 2, 0, width_code(line))
    return data + bytes(-len(data) % line) + tail.ljust(line, b"\0")


def body(line, streams, first=0):
    """What follows the timing header, which is on stream `first`. `streams` are (number, data)."""
    return sub_frame(line, first, bytes(32))[32:] + b"".join(sub_frame(line, *stream) for stream in streams)


def batch(line, streams):
    return head(line, 0) + b"".join(sub_frame(line, *stream) for stream in streams)


def packet(number, pixels, frame=1):
    return struct.pack("<QII30xBB", frame, 0, number, 3, 2) + pixels


def packets_of(image):
    return [packet(number, part.tobytes()) for number, part in enumerate(image.reshape(-1, 4096))]


def streams_jungfrau(image):
    return [(2, batch(16, [(0, data) for data in packets_of(image)[::-1]])), (3, bytes(32))]


def streams_image(image):
    return [(1, bytes(32)), (2, bytes(32)), (3, image.tobytes()), (4, bytes(32))]


def scrambled(asic):
    """168 x 192 words as the 48,384 bytes of the ePixUHR's eight lanes."""
    row, col = np.indices(asic.shape)
    n, y = np.divmod(167 - row, 12)
    c, x = np.divmod(col, 12)
    group = 14 * np.where(x % 6 < 3, 3 * y + x % 6, 41 + 3 * y - x % 6) + n
    numbers = np.zeros((1008, 8), "<u8")
    np.add.at(numbers, (group, c // 2), np.uint64(asic) << np.uint64(12 * (2 * (c % 2) + x // 6)))
    return numbers.view("u1").reshape(1008, 8, 8)[..., :6].transpose(0, 2, 1).tobytes()


def asics_2x2(image):
    return [image[168:, :192], image[:168, :192], image[168:, 192:], image[:168, 192:]]


def streams_2x2(image):
    return list(enumerate(map(scrambled, asics_2x2(image)), 2))


def streams_3x2(image):
    asics = [*(a[:, ::-1] for a in np.hsplit(image[:168], 3)), *(a[::-1] for a in np.hsplit(image[168:], 3))]
    return list(enumerate([bytes(32), bytes(32), *(asic.tobytes() for asic in asics)], 1))


def streams_tiny(image):
    tiles = [image[13:, 43:], image[:13, 42::-1], image[:12:-1, :43], image[12::-1, :42:-1]]
    return list(enumerate([bytes(5)] * 3 + [tile.tobytes() for tile in tiles], 1))


def print_frames():
    claim_destinations, unconfigure = 0x1004, 3
    card, data = os.open("/dev/datadev_0", os.O_RDWR), ctypes.create_string_buffer(1 << 20)
    fcntl.ioctl(card, claim_destinations, 1)
    while select.select([card], [], [], 30)[0]:
        record = ctypes.create_string_buffer(struct.pack("<Q16xI12x", ctypes.addressof(data), len(data)), 40)
        if ctypes.CDLL(None).read(card, record, 40) == 1:
            frame = data[: struct.unpack_from("<i", record, 32)[0]]
            print("frame", frame.hex())
            if frame[(2 << (frame[0] >> 4)) + 7] & 15 == unconfigure:
                return


if __name__ == "__main__":
    print_frames()
