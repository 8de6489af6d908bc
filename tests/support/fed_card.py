"""Sends a test's own frames into drp-gpu through a looped-back served card. As a program, it sends."""

import ctypes
import os
import pickle
import struct
import subprocess
import sys
import time
from pathlib import Path

from rig import DRP_GPU, beamrig, flags

SERVICES = {"clear": 0, "configure": 2, "unconfigure": 3, "beginrun": 4, "endrun": 5, "beginstep": 6}
SERVICES |= {"endstep": 7, "enable": 8, "disable": 9, "slow": 10, "event": 12}
STEP = "beginstep enable event event disable endstep"
RUN = f"beginrun {STEP} endrun"
SESSION = f"configure {RUN} unconfigure"


class Tail(bytes):
    """The end of a frame, whose start came before the reader did."""


def headers(sequence):
    """The timing headers of the transitions and events that `sequence` names."""
    counter = 0
    for number, service in enumerate(SERVICES[name] for name in sequence.split()):
        counter = 1 if service in (2, 4) else counter + (service > 0)
        pulse, env = 1100 + 100 * number, 1 | (0x8301 if service == 12 else service << 8) << 16
        yield struct.pack("<QQIIQ", pulse | service << 56, (1136073600 << 32) + pulse * 1077, env, counter, 0)


def is_event(header):
    return header[7] == SERVICES["event"]


def feed(folder, *frames_of_cards, status=0, card_options=None, **options):
    """Records the frames into folder/xtc, and gives drp-gpu's messages."""
    (folder / "frames").write_bytes(pickle.dumps(frames_of_cards))
    panels = {"panels": len(frames_of_cards)}
    options = {"card": "/dev/datadev_0", "backend": "cpu", "codec": "raw", "out": folder / "xtc", **options}
    served = flags(loopback=True, **panels, **card_options or {})
    program = [sys.executable, "-S", __file__, folder / "frames", DRP_GPU, *flags(**panels, **options)]
    return beamrig("card", "exec", *served, "--", *program, status=status, timeout=100).stderr


def send(card, frame):
    """A frame that is longer than a driver's buffer goes in pieces, all but the last marked as continued."""
    room = ctypes.CDLL(None).ioctl(card, 0x1002, 0)
    for at in range(0, len(frame), room):
        data = ctypes.create_string_buffer(frame[at : at + room])
        marks = (0 if at or type(frame) is not bytes else 2) | (at + room < len(frame)) << 16
        while not os.write(
            card, struct.pack("<Q6I", ctypes.addressof(data), 0, marks, 0, len(data) - 1, 0, 0)
        ):
            time.sleep(0.002)


def main(frames_file, *command):
    frames_of_cards = pickle.loads(Path(frames_file).read_bytes())
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as reader:
        for line in reader.stderr:
            sys.stderr.write(line)
            if "reading" in line:
                for number, frames in enumerate(frames_of_cards):
                    card = os.open(f"/dev/datadev_{number}", os.O_RDWR)
                    for frame in frames:
                        send(card, frame)
    return reader.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
