"""A small pipeline that takes the command lines of SLAC's `drp`, `drp_gpu` and `teb`, and is no kinder.

Each `demand` is something without which theirs refuse, abort or hang. The variable SMALL_DAQ_BUG plants a
bug in the DRP of panel 0. As `drp_gpu` it reads host buffers, so it tests only our side of that description.
"""

import array
import ctypes
import getopt
import importlib
import json
import os
import resource
import signal
import struct
import sys
import time
from pathlib import Path

import xtc

LIBC, ZMQ = ctypes.CDLL(None), ctypes.CDLL("libzmq.so.5")
ZMQ.zmq_ctx_new.restype = ZMQ.zmq_socket.restype = ctypes.c_void_p
SUB, PUSH, SUBSCRIBE, RECEIVE_TIMEOUT = 2, 8, 6, 27
KEYS = "configure unconfigure beginrun endrun beginstep endstep enable disable"
SERVICES = {key: number for number, key in enumerate(KEYS.split(), xtc.CONFIGURE)}
KEYWORDS = {"ep_domain", "ep_provider", "directIO", "segNums", "pebbleBufCount", "dmaBufSize", "reducer"}
DATAGRAMS_BUFFERED = 8
WORDS_ID, RUN_INFO_ID = 10, 255

PROGRAM = sys.argv[1]
LISTED = getopt.getopt(sys.argv[2:], "C:p:P:u:k:d:l:W:o:D:")[0]
OPTIONS = dict(LISTED)
SETTINGS = dict(pair.split("=") for flag, text in LISTED if flag == "-k" for pair in text.split(","))
BUG = os.environ.get("SMALL_DAQ_BUG", "") if OPTIONS["-u"].endswith("_0") else ""


def demand(condition, words):
    if not condition:
        print(words, file=sys.stderr, flush=True)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.abort()


def hang(words):
    print(words, flush=True)
    while True:
        signal.pause()


class Member:
    """A program as run control sees it. By itself it is the TEB."""

    level = "teb"

    def __init__(self):
        self.id = 1 << 63 | os.getpid()
        context = ctypes.c_void_p(ZMQ.zmq_ctx_new())
        self.incoming, self.outgoing = (
            ctypes.c_void_p(ZMQ.zmq_socket(context, kind)) for kind in (SUB, PUSH)
        )
        self.room = ctypes.create_string_buffer(1 << 16)
        ZMQ.zmq_setsockopt(self.incoming, RECEIVE_TIMEOUT, struct.pack("i", 5 if "-d" in OPTIONS else -1), 4)
        self.subscribe(b"all")
        for socket, port in ((self.incoming, 29990), (self.outgoing, 29980)):
            ZMQ.zmq_connect(socket, f"tcp://{OPTIONS['-C']}:{port + int(OPTIONS['-p'])}".encode())

    def subscribe(self, topic):
        ZMQ.zmq_setsockopt(self.incoming, SUBSCRIBE, topic, len(topic))

    def send(self, key, message_id, body):
        header = {"key": key, "msg_id": str(message_id), "sender_id": self.id}
        text = (
            b"{"
            if (BUG, key) == ("garbles", "alloc")
            else json.dumps({"body": body, "header": header}).encode()
        )
        ZMQ.zmq_send(self.outgoing, text, len(text), 0)

    def serve(self):
        if ZMQ.zmq_recv(self.incoming, self.room, len(self.room), 0) < 0:
            return
        size = ZMQ.zmq_recv(self.incoming, self.room, len(self.room), 0)
        message = json.loads(self.room[:size])
        key = message["header"]["key"]
        demand(key != "disconnect", "TEB thread lost connection with a DRP")  # Theirs does so now and then.
        demand((BUG, key) != ("dies", "connect"), "out of luck")
        body = getattr(self, key, lambda _: None)(message["body"]) or {}
        self.prepared = SERVICES.get(key)
        self.send(
            key,
            message["header"]["msg_id"],
            {"err_info": "no"} if (BUG, key) == ("refuses", "configure") else body,
        )
        if key == "alloc":
            time.sleep(0.02)  # What is published before a subscription has arrived is lost.
            self.subscribe(b"partition")

    def rollcall(self, _):
        return {self.level: {"proc_info": {"alias": OPTIONS["-u"], "host": "here", "pid": os.getpid()}}}

    def alloc(self, body):
        demand(self.id in body["ids"], "my ID did not come back exactly")
        return {self.level: {"connect_info": {"nic_ip": "127.0.0.1"}}}

    def connect(self, table):
        self.table, self.entry = table, table[self.level][str(self.id)]
        control = table["control"]["0"]["control_info"]
        demand(control["pv_base"] == "*simulator*", "this would search the network for EPICS")
        demand(
            control["instrument"] == OPTIONS["-P"] and control["slow_update_rate"] <= 10, "bad control_info"
        )
        for level in ("drp", "teb"):
            entries = table[level].values()
            demand(all(entry["active"] and entry["connect_info"] for entry in entries), "no connect_info")
            numbers = sorted(entry[f"{level}_id"] for entry in entries)
            demand(numbers == list(range(len(entries))), "the numbers have gaps")

    def configure(self, body):
        trigger = body["trigger_body"]
        demand(body["trigger_config"] and trigger["buildAll"] == 1 and "prescale" in trigger, "bad trigger")
        keeps_all = trigger["soname"] == "libcalibTrigger.so" and PROGRAM != "drp_gpu"
        demand(keeps_all or trigger["persistValue"] == 0xDEADBEEF, "this would veto every event")


def sub_frames(frame):
    """A batch's parts, by their streams."""
    line, end, parts = 2 << (frame[0] >> 4), len(frame), {}
    while end > line:
        size, stream = struct.unpack_from("<IB", frame, end - line)
        end -= line + -size % line + size
        parts[stream] = frame[end : end + size]
    return parts


class Drp(Member):
    level = "drp"

    def __init__(self):
        super().__init__()
        demand(PROGRAM == "drp_gpu" or SETTINGS.get("directIO") == "no", "an unaligned direct write")
        demand(Path(OPTIONS["-o"], OPTIONS["-P"]).is_dir(), "the instrument has no folder")
        self.kind = OPTIONS["-D"]
        self.name, _, segment = OPTIONS["-u"].rpartition("_")
        self.segment = int(segment)
        self.card = os.open(OPTIONS["-d"], os.O_RDWR)
        self.frame = ctypes.create_string_buffer(LIBC.ioctl(self.card, 0x1002, 0))
        demand(LIBC.ioctl(self.card, 0x1001, 0) >= 1000, "too few DMA buffers")
        LIBC.ioctl(self.card, 0x1004, 1)
        if PROGRAM == "drp_gpu":
            off_its_page = struct.pack("IQI4x", 1, ctypes.addressof(self.frame) | 512, 1 << 16)
            demand(not LIBC.ioctl(self.card, 0x8002, off_its_page), "the driver refuses the GPU's buffer")
            LIBC.ioctl(self.card, 0x8003, 0)
        self.reads_from, self.configured_at, self.recording = None, 0, None
        self.last_pulse, self.last_counter, self.events = 0, 0, 0
        if self.kind == "epixuhr3x2":
            self.root = self.call("init", self.name, OPTIONS["-d"], 1, "", "186M", 0)
        else:
            self.call("init", OPTIONS["-d"], 1, "186M", 0)

    def call(self, function, *arguments):
        prefix = self.kind if self.kind == "epixuhr3x2" else "xpmdet"
        module = importlib.import_module(f"psdaq.configdb.{prefix}_config")
        return getattr(module, f"{prefix}_{function}")(*arguments)

    def alloc(self, body):
        link = self.call(
            "connectionInfo", *[self.root] if self.kind == "epixuhr3x2" else [], json.dumps(body)
        )
        demand(link["paddr"] and link["paddr"] & 255 < 16, "XPM link address is not valid")
        return super().alloc(body)

    def configure(self, body):
        super().configure(body)
        demand(self.table["teb"], "there is no TEB")
        demand(self.entry["det_info"]["readout"] == int(OPTIONS["-p"]), "not the common readout group")
        if self.kind == "epixuhr3x2":
            texts = self.call("config", self.root, "{}", body["config_alias"], self.name, self.segment, 0)
            demand(json.loads(texts[0])["user"]["asic_enable"] == 63, "ASICs are off")
        self.reads_from = time.monotonic() + 0.3  # Whatever comes earlier is flushed from the card.

    def beginrun(self, body):
        info = body["phase1Info"]["run_info"]
        self.experiment, self.run = info["experiment_name"], info["run_number"]
        self.flushed = 0
        self.recording = [self.configuration] * (1 + (time.monotonic() < self.configured_at + 0.05))

    def layout(self):
        """The algorithm, its field with type and rank, and its version."""
        if PROGRAM == "drp_gpu":
            demand(SETTINGS["reducer"] == "NoOpReducer", "only this reducer is here")
            return "noOp", ("noOp", xtc.U8, 1), 0
        if self.kind == "epixuhr3x2":
            return "raw", ("raw", xtc.U16, 2), 0x100
        return "raw", ("array_raw", xtc.U16, 2), 0x20000

    def declarations(self):
        algorithm, field, version = self.layout()
        words = xtc.names(WORDS_ID, self.name, algorithm, [field], self.segment + (BUG == "wrong segment"))
        # Theirs leave old memory behind each text, so no two runs have the same bytes.
        words.payload[4:260] = (self.kind.encode() + b"\0" + os.urandom(256))[:256]
        words.payload[1028:1032] = struct.pack("<I", version)
        run_info = xtc.names(
            RUN_INFO_ID, "runinfo", "runinfo", [("expt", xtc.CHARSTR, 1), ("runnum", xtc.U32, 0)]
        )
        run_info.payload[1028] = 1
        return [words] * (int(OPTIONS["-W"]) if PROGRAM == "drp_gpu" else 1) + [run_info]

    def event_block(self, pixels):
        self.events += 1
        if BUG == "wrong pixel" and self.events == 3:
            pixels = pixels[:10] + bytes([pixels[10] ^ 4]) + pixels[11:]
        if PROGRAM == "drp_gpu":
            demand(int(SETTINGS["dmaBufSize"]) > 32 + len(pixels), "DMA overflowed buffer")
            values = array.array("f", [word & 0x3FFF for word in memoryview(pixels).cast("H")]).tobytes()
            return xtc.block(WORDS_ID, values, [len(values)])
        rows = 6 if self.kind == "epixuhr3x2" else 1
        return xtc.block(WORDS_ID, pixels + bytes(-len(pixels) % 4), [rows, len(pixels) // 2 // rows])

    def transition_blocks(self, service, pulse):
        if service == xtc.SLOW_UPDATE:
            return []
        demand(service == self.prepared, "a transition came without its first phase")
        if service == xtc.DISABLE and pulse // 64 == self.last_pulse // 64:
            hang("the batch of results was cut short")
        if service == xtc.BEGIN_RUN:
            name = self.experiment.encode().ljust(8, b"\0")
            return [xtc.block(RUN_INFO_ID, name + struct.pack("<I", self.run), [len(name)])]
        return self.declarations() if service == xtc.CONFIGURE else []

    def take(self, header, pixels):
        control, timestamp, env, counter = struct.unpack_from("<QQII", header)
        pulse, service = control & (1 << 56) - 1, control >> 56 & 15
        if not env >> int(OPTIONS["-p"]) & 1:
            return
        demand(pulse > self.last_pulse, "Pulse ID did not advance")
        due = 1 if service in (xtc.CONFIGURE, xtc.BEGIN_RUN) else self.last_counter + 1
        due += BUG == "miscounts" and self.events == 13
        demand(counter == due or BUG == "ignores jumps", "Jump in TimingHeader evtCounter; jumping index")
        is_event = service == xtc.L1_ACCEPT
        blocks = [self.event_block(pixels)] if is_event else self.transition_blocks(service, pulse)
        self.last_pulse, self.last_counter = pulse, counter
        item = xtc.datagram(service, timestamp, *blocks)
        item.env |= env & 0xFFFFFF | (BUG != "hides errors" and control >> 63 << 31)
        if service == xtc.CONFIGURE:
            self.configuration, self.configured_at = item, time.monotonic()
        if not is_event and service != xtc.SLOW_UPDATE:
            self.send("timingTransition", pulse, None)
        if self.recording is not None:
            self.record(item)

    def record(self, item):
        """A buffer goes to the disk when it is full, and smalldata only at the end of the run."""
        self.recording.append(item)
        ends = item.transition == xtc.END_RUN
        if BUG != "writes nothing" and (ends or not len(self.recording) % DATAGRAMS_BUFFERED):
            folder = Path(OPTIONS["-o"], OPTIONS["-P"], self.experiment, "xtc")
            stem = f"{self.experiment}-r{self.run:04}-s{self.entry['drp_id']:03}-c000"
            (folder / "smalldata").mkdir(parents=True, exist_ok=True)
            with (folder / f"{stem}.xtc2").open("ab") as big:
                big.writelines(map(bytes, self.recording[self.flushed :]))
            xtc.write(folder / f"smalldata/{stem}.smd.xtc2", xtc.smalldata_of(self.recording) if ends else [])
            self.flushed = len(self.recording)
        if ends:
            self.recording = None

    def read(self):
        entry = ctypes.create_string_buffer(
            struct.pack("Q6Ii", ctypes.addressof(self.frame), 0, 0, 0, 0, len(self.frame), 0, 0)
        )
        if LIBC.read(self.card, entry, 40) != 1:
            return None
        return self.frame[: struct.unpack_from("i", entry, 32)[0]]

    def serve(self):
        super().serve()
        while self.reads_from and (frame := self.read()):
            demand(BUG != "dies at an event" or self.events < 2, "out of luck")
            time.sleep(0.05 if BUG == "slow" else 0)
            if time.monotonic() < self.reads_from:
                continue
            if self.kind != "epixuhr3x2":
                self.take(frame[:32], frame[32:])
                continue
            parts = sub_frames(frame)
            self.take(parts[min(parts)], b"".join(parts.get(stream, b"") for stream in range(3, 9)))


def main():
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    demand(
        resource.getrlimit(resource.RLIMIT_MEMLOCK)[1] == resource.RLIM_INFINITY, "Inadequate memlock limit"
    )
    demand(SETTINGS.keys() <= KEYWORDS, "Unrecognized kwarg")
    demand(SETTINGS["ep_domain"] == "lo" and OPTIONS["-C"].startswith("127."), "this would leave the host")
    member = Member() if PROGRAM == "teb" else Drp()
    while True:
        member.serve()


main()
