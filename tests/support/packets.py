"""Jungfrau's datagrams and pcap files, written from their specifications and not from our C."""

import struct

import numpy as np

HEADER = struct.Struct("<QIIQQHHHHIHBB")
ETHERNET, RAW_IP, COOKED, COOKED2 = 1, 101, 113, 276


def random_frames(count, seed=1):
    return np.random.default_rng(seed).integers(0, 1 << 14, (count, 512, 1024), dtype="<u2")


def datagram(frame, number, pixels, *, module=0, row=0, kind=3, version=2):
    return HEADER.pack(frame, 0, number, 0, 0, module, row, 0, 0, 0, 0, kind, version) + pixels


def datagrams_of(frames, first=1):
    """As upstream's virtual server sends them: without bunch ID or time."""
    return [
        datagram(first + index, number, frame[4 * number : 4 * number + 4].tobytes())
        for index, frame in enumerate(frames)
        for number in range(128)
    ]


def wrap(payload, *, port=50001, link=ETHERNET, vlan=False):
    udp = struct.pack("!HHHH", 32410, port, 8 + len(payload), 0) + payload
    ip = struct.pack("!BBHHHBBHII", 0x45, 0, 20 + len(udp), 0, 0, 64, 17, 0, 0x7F000002, 0x7F000001) + udp
    typed = (b"\x81\x00\x00\x07" if vlan else b"") + b"\x08\x00"
    before = {ETHERNET: bytes(12) + typed, RAW_IP: b"", COOKED: bytes(14) + typed, COOKED2: typed + bytes(18)}
    return before[link] + ip


def write_pcap(path, records, *, link=ETHERNET, order="<", snapshot=65535):
    parts = [struct.pack(order + "IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, snapshot, link)]
    for record in records:
        kept = record[:snapshot]
        parts += [struct.pack(order + "IIII", 0, 0, len(kept), len(record)), kept]
    path.write_bytes(b"".join(parts))
    return path


def read_pcap(path):
    data, at, records = path.read_bytes(), 24, []
    while at < len(data):
        (size,) = struct.unpack_from("<I", data, at + 8)
        records.append(data[at + 16 : at + 16 + size])
        at += 16 + size
    return records
