"""Jungfrau's packets over sockets, captures and DPDK. Nothing leaves loopback or a virtual device."""

import contextlib
import json
import os
import random
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import h5py
import numpy as np
import packets
import pytest
from conftest import unavailable
from network_tools import need
from processes import flowing_run, ids_of, started, wait_until
from rig import BEAMRIG, DRP_GPU, PREFIX, beamrig, flags, run

JUNGFRAU = {"detector": "jungfrau"}
RAW = {**JUNGFRAU, "codec": "raw", "backend": "cpu"}
SEEDED = {"seed": 7, "events": 3, "panels": 2}
EAL = "--no-huge -m 128 --no-pci --no-shconf --no-telemetry --lcores 0@{0},1@{0}".format(
    min(os.sched_getaffinity(0))
)
KINDS = ("placed", "lost", "late", "dropped_by_host", "repeated", "foreign")


def exported(xtc):
    beamrig("export", xtc, out=xtc.with_suffix(".h5"))
    with h5py.File(xtc.with_suffix(".h5")) as file:
        return file["entry/data/data"][:], file["entry/data/timestamp"][:]


def assert_same(first, second):
    assert len(first[0])
    assert all(np.array_equal(a, b) for a, b in zip(first, second, strict=True))


def counted(figures):
    return {kind: figures["packets"][kind] for kind in KINDS if figures["packets"][kind]}


def replayed_words(out):
    with h5py.File(out / "golden.h5") as golden:
        return golden["raw"][:, 0]


def drp_words(folder, **options):
    return [str(DRP_GPU), *flags(out=folder / "xtc", json=folder / "drp.json", **RAW, **options)]


def figures_in(folder):
    return json.loads((folder / "drp.json").read_text())


def free_port():
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def listening(folder, **options):
    """drp-gpu alone on a socket, and a function that sends it datagrams no faster than it reads them."""
    port = free_port()
    words = drp_words(folder, **{"from": f"udp://127.0.0.1:{port}"}, **options)
    with started(*words) as process, socket.socket(type=socket.SOCK_DGRAM) as sender:
        assert any("listening on" in line for line in process.stdout)

        def drained():
            rows = [line.split() for line in Path("/proc/net/udp").read_text().splitlines()]
            return all(row[4].endswith(":00000000") for row in rows if row[1] == f"0100007F:{port:04X}")

        def send(datagrams, *, patient=True):
            for index, datagram in enumerate(datagrams):
                if patient and index % 12 == 0:
                    wait_until(drained)
                sender.sendto(datagram, ("127.0.0.1", port))

        yield process, send


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """The seeded frames over the card model."""
    out = tmp_path_factory.mktemp("card") / "run"
    run(out, **RAW, **SEEDED)
    return exported(out / "xtc")


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    path = tmp_path_factory.mktemp("capture") / "seeded.pcap"
    beamrig("emulate", to=f"pcap:{path}", golden=path.with_suffix(".h5"), **JUNGFRAU, **SEEDED)
    return path


def test_a_socket_gives_the_cards_frames(tmp_path, reference, backend):
    result = run(tmp_path, link="udp", **RAW | {"backend": backend}, **SEEDED)
    assert counted(result) == {"placed": 768}
    assert result["rate"]["link"] == "udp"
    assert_same(exported(tmp_path / "xtc"), reference)


def test_dpdk_gives_the_cards_frames(tmp_path, reference):
    need("dpdk")
    assert counted(run(tmp_path, link="dpdk", interfaces=2, **RAW, **SEEDED)) == {"placed": 768}
    assert_same(exported(tmp_path / "xtc"), reference)


@pytest.mark.parametrize("form", ["pcap", "pcapng"])
def test_a_capture_gives_the_cards_frames(tmp_path, reference, capture, form):
    if form == "pcapng":
        need("editcap")
        subprocess.run(["editcap", "-F", form, capture, tmp_path / "saved"], check=True)
        capture = tmp_path / "saved"
    result = run(tmp_path / "run", replay=capture, **RAW)
    assert counted(result) == {"placed": 768}
    assert result["packets"]["dropped_by_host"] is None
    assert_same(exported(tmp_path / "run" / "xtc"), reference)


@pytest.mark.parametrize("way", ["pcap", "dpdk"])
def test_drp_gpu_alone_makes_the_emulators_timing(tmp_path, reference, capture, way):
    options = {"from": f"pcap:{capture}"}
    if way == "dpdk":
        need("dpdk")
        options = {
            "link": "dpdk",
            "panels": 2,
            "events": 3,
            "eal": f"{EAL} --vdev net_pcap0,rx_pcap={capture}",
        }
    subprocess.run(drp_words(tmp_path, **options), check=True, timeout=100)
    beamrig("verify", tmp_path / "xtc", golden=capture.with_suffix(".h5"))
    assert_same(exported(tmp_path / "xtc"), reference)


def test_lockstep_loses_nothing_in_the_smallest_buffers(tmp_path):
    small = {"socket_buffer": 32768, "packet_window": 1, "buffers": 2}
    options = {"scene": "dark", "events": 20, "pool": 3, "chunk_events": 8, "prescale": 5}
    assert counted(run(tmp_path, link="udp", **small, **options, **RAW)) == {"placed": 2560}


@pytest.mark.parametrize(("interfaces", "first_rows"), [("1", [0]), ("2", [0, 256]), ("2-swapped", [256, 0])])
def test_packets_have_jungfraus_layout(tmp_path, interfaces, first_rows):
    path, source = tmp_path / "out.pcap", tmp_path / "frames.h5"
    frames = packets.random_frames(2)
    with h5py.File(source, "w") as file:
        file["frames"] = frames
    beamrig(
        "emulate",
        to=f"pcap:{path}",
        replay=source,
        interfaces=interfaces,
        rate="35kHz",
        mac="3C:fd:fe:00:0a:b1",
        **JUNGFRAU,
    )
    seen = set()
    for record in packets.read_pcap(path):
        frame, _, number, bunch, time, module, half, *_, kind, version = packets.HEADER.unpack_from(
            record, 42
        )
        row = first_rows[int.from_bytes(record[36:38], "big") - 50001] + 4 * number
        assert (bunch, time, module, kind, version) == (312 + 26 * frame, 280 * (frame - 1), 0, 3, 2)
        assert (record[:6].hex(), half) == ("3cfdfe000ab1", (row - 4 * number) // 256)
        assert record[90:] == frames[frame - 1, row : row + 4].tobytes()
        seen.add((frame, row))
    assert len(seen) == 256
    if interfaces != "1":
        assert (
            "give --interfaces 2" in beamrig("run", replay=path, out=tmp_path / "run", status=2, **RAW).stderr
        )
    run(tmp_path / "run", replay=path, interfaces=interfaces, **RAW)
    assert np.array_equal(replayed_words(tmp_path / "run"), frames)


def test_the_socket_carries_the_captures_datagrams(tmp_path):
    options = {"scene": "dark", "events": 1, **JUNGFRAU}
    beamrig("emulate", to=f"pcap:{tmp_path}/out.pcap", **options)
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        receiver.settimeout(10)
        beamrig("emulate", to=f"udp://localhost:{receiver.getsockname()[1]}", **options)
        # As many as any host's buffer holds.
        received = [receiver.recv(9000) for _ in range(8)]
    assert received == [record[42:] for record in packets.read_pcap(tmp_path / "out.pcap")[:8]]


def test_tshark_finds_lengths_and_checksums_right(tmp_path, capture):
    need("tshark")
    records = packets.read_pcap(capture)
    planted = records[0][:-1] + bytes([records[0][-1] ^ 1])
    path = tmp_path / "planted.pcap"
    path.write_bytes(capture.read_bytes() + packets.write_pcap(path, [planted]).read_bytes()[24:])
    fields = ["frame.len", "ip.len", "udp.length", "ip.checksum.status", "udp.checksum.status", "ip.dst"]
    words = [
        "tshark",
        "-n",
        "-r",
        path,
        "-o",
        "ip.check_checksum:TRUE",
        "-o",
        "udp.check_checksum:TRUE",
        "-Tfields",
    ]
    lines = subprocess.check_output([*words, *(f"-e{field}" for field in fields)], text=True).splitlines()
    assert lines == ["8282\t8268\t8248\t1\t1\t127.0.0.1"] * 768 + ["8282\t8268\t8248\t1\t0\t127.0.0.1"]


def test_testpmd_forwards_what_dpdk_sent(tmp_path, capture):
    need("dpdk", "dpdk-testpmd")
    sent, forwarded = tmp_path / "sent.pcap", tmp_path / "forwarded.pcap"
    beamrig("emulate", to="dpdk:0", eal=f"{EAL} --vdev net_pcap0,tx_pcap={sent}", **JUNGFRAU, **SEEDED)
    device = f"net_pcap0,rx_pcap={sent},tx_pcap={forwarded}"
    own = "--total-num-mbufs=2048 --mbuf-size=9344 --no-mlockall --no-flush-rx"
    own += " --port-topology=loop --stats-period=100"
    with started("dpdk-testpmd", *EAL.split(), "--vdev", device, "--", *own.split()):
        wait_until(lambda: forwarded.exists() and forwarded.stat().st_size == capture.stat().st_size)
    assert packets.read_pcap(forwarded) == packets.read_pcap(capture)


@pytest.mark.parametrize(
    ("link", "order", "vlan"),
    [
        (packets.ETHERNET, ">", True),
        (packets.RAW_IP, "<", False),
        (packets.COOKED, "<", False),
        (packets.COOKED2, "<", False),
    ],
)
def test_packets_are_placed_by_number(tmp_path, link, order, vlan):
    frames = packets.random_frames(3)
    datagrams = packets.datagrams_of(frames, first=90001)
    random.Random(link).shuffle(datagrams)
    records = [packets.wrap(datagram, link=link, vlan=vlan) for datagram in datagrams]
    path = packets.write_pcap(tmp_path / "in.pcap", records, link=link, order=order)
    beamrig("golden", replay=path, events=5, out=tmp_path / "golden.h5", **JUNGFRAU)
    assert np.array_equal(replayed_words(tmp_path), frames)


def foreign_datagrams():
    pixels = bytes(8192)
    return [
        b"",
        packets.datagram(1, 0, pixels[1:]),
        packets.datagram(1, 0, pixels + b"x"),
        packets.datagram(1, 128, pixels),
        packets.datagram(1, 0, pixels, kind=1),
        packets.datagram(1, 0, pixels, version=1),
        packets.datagram(1, 0, pixels, module=9),
        packets.datagram(1 << 40, 0, pixels),
    ]


def test_repeated_and_foreign_packets_change_no_pixel(tmp_path):
    frames = packets.random_frames(2)
    good = packets.datagrams_of(frames)
    mixed = [*good[:5], *foreign_datagrams(), packets.datagram(1, 2, bytes(8192)), *good[5:], good[0]]
    arp = bytes(12) + b"\x08\x06" + bytes(28)
    path = packets.write_pcap(tmp_path / "in.pcap", [*map(packets.wrap, mixed), arp, b"\0"])
    assert counted(run(tmp_path / "run", replay=path, **RAW)) == {"placed": 256, "repeated": 2, "foreign": 10}
    assert np.array_equal(replayed_words(tmp_path / "run"), frames)


@pytest.mark.parametrize("way", ["replay", "socket"])
def test_each_mishap_is_counted_apart(tmp_path, way):
    good = packets.datagrams_of(packets.random_frames(6))
    # Frame 1 lacks two packets, frame 2 has one that comes after frame 4, and frame 5 never comes.
    mixed = [
        *good[:100],
        *good[102:130],
        *good[131:512],
        good[130],
        *[good[400]] * 3,
        *foreign_datagrams(),
        *good[640:],
    ]
    expected = {"placed": 637, "lost": 130, "late": 1, "repeated": 3, "foreign": 8}
    if way == "replay":
        path = packets.write_pcap(tmp_path / "in.pcap", map(packets.wrap, mixed))
        figures = run(tmp_path / "run", replay=path, packet_window=2, status=1, **RAW)
        said = figures["failures"][0]["message"]
        assert figures["ledger"]["damaged"] == 3
        assert "MissingData" in figures["failures"][1]["message"]
    else:
        # A frame past the run's end gives up the one before the last without a time-out.
        with listening(tmp_path, events=6, packet_window=2, packet_timeout="60s") as (process, send):
            send([*mixed, packets.datagram(7, 0, bytes(8192))])
            said = process.communicate(timeout=50)[0]
            assert process.returncode == 1
        figures = figures_in(tmp_path)
    assert counted(figures) == expected
    assert [figures["packets"][f"{kind}_frames"] for kind in ("whole", "partial", "absent")] == [3, 2, 1]
    assert "130 lost; 1 late" in said


def test_a_drop_by_the_host_is_named(tmp_path):
    datagrams = packets.datagrams_of(packets.random_frames(1))
    with listening(tmp_path, socket_buffer=65536, packet_timeout="0.2s") as (process, send):
        process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, process.pid, os.WSTOPPED)
        send(datagrams[:-1], patient=False)
        process.send_signal(signal.SIGCONT)
        assert "dropped by the host, whose receive buffer was full" in process.communicate(timeout=60)[0]
        assert process.returncode == 1
    counts = counted(figures_in(tmp_path))
    assert counts["lost"] == 1
    assert counts["placed"] + counts["dropped_by_host"] == 127
    assert counts["dropped_by_host"] > 100


def test_lockstep_outlives_a_link_that_loses_everything(tmp_path):
    need("dpdk")
    nothing = packets.write_pcap(tmp_path / "nothing.pcap", [])
    ends = {"emulator_eal": f"{EAL} --vdev net_null0", "eal": f"{EAL} --vdev net_pcap0,rx_pcap={nothing}"}
    result = run(
        tmp_path / "run", link="dpdk", scene="dark", events=6, packet_timeout="50ms", status=1, **ends, **RAW
    )
    assert counted(result) == {"lost": 768}
    assert result["ledger"]["damaged"] == 6


@pytest.mark.parametrize("victim", ["emulate", "drp-gpu"])
def test_the_death_of_either_end_ends_the_run(tmp_path, victim):
    options = {"link": "udp", "scene": "dark", "events": 10**6, "pool": 1, "backend": "cpu", **JUNGFRAU}
    with flowing_run(tmp_path / "run", **options) as process:
        os.kill(ids_of(process, victim)[0], signal.SIGKILL)
        assert "SIGKILL" in process.communicate(timeout=60)[0]
        assert process.returncode == 4


def test_the_hexitec_capture_is_foreign(tmp_path, samples):
    path = samples / "frames" / "hexitec_triangle_100G.pcapng"
    said = beamrig("run", replay=path, out=tmp_path / "run", status=2).stderr
    assert f"{path}: all 10 packets are foreign" in said
    assert not (tmp_path / "run").exists()


def test_a_damaged_capture_is_refused(tmp_path):
    def refusal(path):
        return beamrig("golden", replay=path, out=tmp_path / "golden.h5", status=2, **JUNGFRAU).stderr

    records = [packets.wrap(packets.datagram(frame, 0, bytes(8192))) for frame in (1, 2, 5000)]
    path = tmp_path / "in.pcap"
    assert "frames are absent" in refusal(packets.write_pcap(path, records))
    path.write_bytes(path.read_bytes() + b"\xff" * 16)
    assert "in.pcap, packet 4: " in refusal(path)
    assert "snapshot length" in refusal(packets.write_pcap(path, records, snapshot=96))
    assert "link type" in refusal(packets.write_pcap(path, records, link=105))
    assert "holds no packets" in refusal(packets.write_pcap(path, []))
    path.write_bytes(b"")
    assert "neither pcap nor pcapng" in refusal(path)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["emulate", "--to", "udp://127.0.0.1:70000"], "is not HOST:PORT"),
        (["emulate", "--to", "udp://127.0.0.1:65535", "--panels", "2"], "go past 65535"),
        (["emulate", "--to", "tcp://127.0.0.1:1"], "is not fibre:NAME, udp://"),
        (["emulate", "--to", "pcap:"], "lacks the file's name"),
        (["emulate", "--to", f"pcap:{__file__}"], "exists"),
        (["emulate", "--to", "dpdk:0"], "DPDK needs a device"),
        (
            ["emulate", "--to", "dpdk:0", "--eal", f"{EAL} --vdev net_null0", "--address", "192.0.2.1"],
            "as --mac",
        ),
        (["emulate", "--to", "dpdk:0", "--mac", "3c:fd:fe:00:0a"], "six pairs"),
        (["emulate", "--to", "dpdk:0", "--link", "udp"], "does not go with --link udp"),
        (["run", "--link", "udp", "--ranks", "2", "--panels", "2"], "not to 2 ranks"),
        (["run", "--link", "udp", "--detector", "epixuhr", "--interfaces", "2"], "is for Jungfrau's panels"),
    ],
)
def test_wrong_usage_is_refused(tmp_path, words, message):
    options = ({} if "--detector" in words else JUNGFRAU) | ({"out": tmp_path} if words[0] == "run" else {})
    assert message in beamrig(*words, status=2, **options).stderr


@pytest.mark.parametrize(("end", "mtu"), [("sender", 8267), ("receiver", 1500), ("sender", 8268)])
def test_a_payload_above_the_mtu_is_refused(tmp_path, end, mtu):
    need("unshare", "ip")
    if subprocess.run(["unshare", "-rn", "true"], check=False).returncode:
        unavailable("namespaces", "cannot make a network namespace")
    sender = [BEAMRIG, "emulate", *flags(to="udp://", scene="dark", events=1, **JUNGFRAU)]
    words = sender if end == "sender" else drp_words(tmp_path, link="udp")
    inside = ["unshare", "-rn", "sh", "-c", f'ip link set lo up mtu {mtu} && exec "$@"', "sh"]
    done = subprocess.run([*inside, *words], capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == (4 if mtu < 8268 else 0)
    assert (f"udp://127.0.0.1:50001 has an MTU of {mtu}" in done.stderr) == (mtu < 8268)


def test_without_dpdk_only_its_link_is_refused(tmp_path, monkeypatch):
    shutil.copytree(PREFIX / "bin", tmp_path / "bin")
    (tmp_path / "share").symlink_to(PREFIX / "share")
    (tmp_path / "lib").mkdir()
    for library in (PREFIX / "lib").iterdir():
        if library.name != "beamrig-dpdk.so":
            (tmp_path / "lib" / library.name).symlink_to(library)
    monkeypatch.setattr("rig.BEAMRIG", tmp_path / "bin" / "beamrig")
    assert "librte" not in subprocess.check_output(["ldd", BEAMRIG, DRP_GPU], text=True)
    assert "cannot load DPDK" in beamrig("run", link="dpdk", out=tmp_path / "run", status=4, **RAW).stdout


@pytest.mark.parametrize("link", ["udp", "dpdk"])
def test_the_benchmark_gives_packets_a_second(tmp_path, link):
    if link == "dpdk":
        need("dpdk")
    done = beamrig("bench", cases=link, events=64, backend="cpu", json=tmp_path / "b.json")
    (case,) = json.loads((tmp_path / "b.json").read_text())["network"]
    assert (case["name"], case["verified"], case["packets"]) == (link, True, 64 * 128)
    assert 0 < case["lowest"] <= case["packets_per_second"] <= case["highest"]
    assert f"{case['packets_per_second']:.0f}" in done.stdout


def test_the_benchmark_gives_no_figure_for_lost_packets():
    need("dpdk")
    devices = f"{EAL} --vdev net_null0 --vdev net_null1,no-rx=1"
    done = beamrig(
        "bench", link="dpdk", events=8, backend="cpu", eal=devices, packet_timeout="50ms", status=1
    )
    assert "WRONG OUTPUT: frame 0 lacks packets" in done.stdout


def test_a_stray_frame_number_does_not_derail_a_run(tmp_path):
    port, fibre = free_port(), f"fibre:stray-{os.getpid()}"
    link = {"link": "udp", "address": f"127.0.0.1:{port}", "sink": "hash"}
    source = flags(
        to=fibre, scene="dark", events=10**5, pool=2, golden=tmp_path / "golden.h5", **link, **JUNGFRAU
    )
    with (
        started(BEAMRIG, "emulate", *source) as emulator,
        started(*drp_words(tmp_path, **{"from": fibre}, **link)) as pipeline,
        socket.socket(type=socket.SOCK_DGRAM) as sender,
    ):
        assert any(" events, " in line and " 0 events" not in line for line in pipeline.stdout)
        sender.sendto(packets.datagram(10**6, 0, bytes(8192)), ("127.0.0.1", port))
        assert any("its frame has not been triggered" in line for line in pipeline.stdout)
        emulator.send_signal(signal.SIGINT)
        assert pipeline.wait(60) == 0
        emulator.wait(60)
    assert counted(figures_in(tmp_path)).keys() == {"placed", "foreign"}
    summary = beamrig("verify", tmp_path / "xtc", golden=tmp_path / "golden.h5", status=1).stdout
    (failure,) = (line for line in summary.splitlines() if line.startswith("failure"))
    assert "the run was cut short" in failure


def test_a_sender_that_falls_behind_withholds_triggers(tmp_path):
    # 75 GB/s is beyond any host's sockets.
    options = {"scene": "dark", "rate": "71kHz", "events": 2000, "pool": 1, **JUNGFRAU}
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        to = f"udp://127.0.0.1:{receiver.getsockname()[1]}"
        beamrig("emulate", to=to, json=tmp_path / "sent.json", status=3, **options)
    counts = json.loads((tmp_path / "sent.json").read_text())
    assert counts["withheld"] == 2000 - counts["sent"] > 0


@pytest.mark.parametrize(
    "option", [{"eal": "-a 0000:44:00.0"}, {"interfaces": 2}, {"address": ":50001"}], ids=str
)
def test_a_links_option_is_refused_without_the_link(tmp_path, option):
    assert "need --link" in beamrig("run", out=tmp_path, status=2, **option).stderr


@pytest.mark.parametrize(
    ("interfaces", "halves", "rows"),
    [("2", (0, 1), (3, 4)), ("2", (1, 0), (4, 3)), ("2", (1, 0), (1, 0)), ("2-swapped", (1, 0), (0, 1))],
    ids=["in-order", "exchanged-odd", "exchanged", "older-capture"],
)
def test_the_packets_rows_give_the_order_of_the_halves(tmp_path, interfaces, halves, rows):
    frames = packets.random_frames(1)
    parts = frames.reshape(2, 64, -1)
    records = [
        packets.wrap(packets.datagram(1, number, parts[half, number].tobytes(), row=row), port=50001 + port)
        for number in range(64)
        for port, (half, row) in enumerate(zip(halves, rows, strict=True))
    ]
    capture = packets.write_pcap(tmp_path / "in.pcap", records)
    words = flags(interfaces=interfaces, out=tmp_path / "xtc", **RAW)
    subprocess.run([DRP_GPU, "--from", f"pcap:{capture}", *words], check=True, timeout=100)
    assert frames.tobytes() in (tmp_path / "xtc" / "beamrig-r0001-s000-c000.xtc2").read_bytes()
