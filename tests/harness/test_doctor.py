"""`beamrig doctor`. tests/unit/doctor_gpu.c has what it makes of CUDA's answers."""

import json
import os
import resource
import shutil
import subprocess

import pytest
from conftest import unavailable
from fake_node import CARD, CARD_PORT, COMPLEX, GPU, GPU_PORT, LIMITS, ROOT_PORT, SWITCH, Node, bars, config
from rig import BEAMRIG, FIXTURES, PREFIX, beamrig, flags

CHECKS = {"gpu", "driver", "cuda", "card", "pcie link", "numa", "iommu", "acs", "peer-to-peer"}
CHECKS |= {"locked memory", "shared memory", "socket buffers", "storage", "cufile"}
FROM_FILES = CHECKS - {"gpu", "cuda", "card", "storage", "cufile"} | {"bar1"}
OF_THE_BUS = ("pcie link", "numa", "iommu", "acs", "peer-to-peer")
JOB = "sys/fs/cgroup/slurm/job_7"


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # a real GPU is not in the tree
    return Node(tmp_path / "root")


@pytest.fixture
def doctor(tmp_path):
    def examine(*words, before=(), status=0, limit=None, **options):
        out = tmp_path / "doctor.json"
        command = [*before, BEAMRIG, "doctor", *words, *flags(json=out, force=True, **options)]
        done = subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, timeout=100, check=False, preexec_fn=limit
        )
        assert done.returncode == status, done.stdout + done.stderr
        findings = json.loads(out.read_text())["findings"]
        assert {finding["check"] for finding in findings} >= CHECKS
        for finding in findings:
            assert bool(finding["remedy"]) == (finding["state"] != "ok"), finding
            assert f"{finding['state']:13} {finding['check']:14} {finding['text']}\n" in done.stdout
        assert not list(tmp_path.glob("beamrig-doctor-*"))
        return findings

    return examine


def said(findings, check, state):
    chosen = [each for each in findings if (each["check"], each["state"]) == (check, state)]
    return "\n".join(f"{each['text']} -> {each['remedy']}" for each in chosen)


def amiss(findings):
    pairs = {(each["check"], each["state"]) for each in findings}
    return {(check, state) for check, state in pairs if check in FROM_FILES and state != "ok"}


def test_a_fit_node_reads_as_the_frozen_file(node, doctor, tmp_path):
    findings = doctor(root=node.root)
    assert not amiss(findings)
    frozen = json.loads((FIXTURES / "formats" / "doctor-v1" / "doctor.json").read_text())
    ours = json.loads((tmp_path / "doctor.json").read_text())
    assert (ours["format"], ours.keys(), ours["counts"].keys()) == (1, frozen.keys(), frozen["counts"].keys())
    for each in frozen["findings"]:  # A buffer took 256 bytes more when that file was written.
        each["text"] = each["text"].replace("299426 buffers", f"{(128 << 30) // (7 << 16)} buffers")
    assert [each for each in findings if each["check"] in FROM_FILES] == frozen["findings"]
    assert ours["counts"] == {
        state: sum(each["state"] == state for each in findings) for state in ours["counts"]
    }


@pytest.mark.parametrize(
    ("files", "check", "state", "words"),
    [
        (
            {f"{CARD}/current_link_width": 4},
            "pcie link",
            "warning",
            "16 GT/s x8, but gets 16 GT/s x4 (7.9 GB/s)",
        ),
        ({f"{CARD}/current_link_speed": "5.0 GT/s PCIe"}, "pcie link", "warning", "5 GT/s x8 (4.0 GB/s)"),
        ({f"{ROOT_PORT}/current_link_width": 8}, "pcie link", "warning", "x8 (15.8 GB/s) at 0000:40:01.1"),
        ({f"{GPU_PORT}/max_link_speed": "8.0 GT/s PCIe"}, "pcie link", "warning", "8 GT/s x16"),
        ({f"{GPU}/current_link_speed": "2.5 GT/s PCIe"}, "pcie link", "ok", "up to 16 GT/s x16"),
        ({f"{GPU}/max_link_speed": "Unknown"}, "pcie link", "not measured", "no link for 0000:43:00.0"),
        ({f"{SWITCH}/current_link_width": 255}, "pcie link", "not measured", "no link for 0000:41:00.0"),
        (
            {"proc/self/status": "Cpus_allowed_list:\t0-17"},
            "numa",
            "warning",
            "node 1, with 2 of our 18 cores",
        ),
        ({f"{GPU}/numa_node": -1}, "numa", "not measured", "GPU 0000:43:00.0"),
        ({f"{GPU}/numa_node": -1, "sys/devices/system/node/online": 0}, "numa", "ok", "one node"),
        (
            {f"{GPU}/iommu_group/type": "DMA-FQ"},
            "iommu",
            "warning",
            "(DMA-FQ) -> for GPUDirect, boot with iommu=pt",
        ),
        ({f"{GPU}/iommu_group/type": "identity"}, "iommu", "ok", "passing addresses through"),
        ({f"{CARD}/iommu_group/name": ""}, "iommu", "not measured", "it is on"),
        ({f"{CARD_PORT}/config": config(0x1D)}, "acs", "warning", "pci=disable_acs_redir=0000:42:08.0; "),
        (
            {f"{GPU_PORT}/config": config(0x04), f"{ROOT_PORT}/config": config(0x20)},
            "acs",
            "warning",
            "redirected at 0000:42:00.0;0000:40:01.1 ",
        ),
        ({f"{SWITCH}/config": bytes(4096)}, "acs", "ok", "no bridge"),
        ({f"{SWITCH}/config": bytes(64)}, "acs", "not measured", "as root"),
        ({f"{SWITCH}/config": b"\xff" * 4096}, "acs", "not measured", "1 of the bridges"),
        ({f"{GPU}/resource": bars(256 << 20)}, "bar1", "warning", "256 MiB, at most 585 buffers"),
        ({f"{GPU}/resource": None}, "bar1", "not measured", "nvidia-smi"),
        ({"proc/self/limits": LIMITS.format(65536)}, "locked memory", "warning", "64 KiB"),
        ({"proc/self/limits": None}, "locked memory", "not measured", "ulimit -l"),
        ({"proc/meminfo": "MemAvailable: 524288 kB"}, "shared memory", "warning", "0.5 GiB are available"),
        ({f"{JOB}/memory.max": 1 << 30}, "shared memory", "warning", "1.0 GiB is the control group's limit"),
        (
            {"proc/self/cgroup": "4:memory:/job", "sys/fs/cgroup/memory/job/memory.limit_in_bytes": 1 << 29},
            "shared memory",
            "warning",
            "sbatch --mem",
        ),
        ({"proc/meminfo": None}, "shared memory", "not measured", "free -h"),
        ({"proc/sys/net/core/rmem_max": 33554431}, "socket buffers", "warning", "rmem_max=33554432"),
        ({"proc/sys/net/core/rmem_max": None}, "socket buffers", "not measured", "namespace"),
        (
            {"proc/driver/nvidia/version": None, "sys/module/nouveau/refcnt": 1},
            "driver",
            "warning",
            "nouveau",
        ),
    ],
)
def test_one_change_gives_one_finding(node, doctor, files, check, state, words):
    node.write(files)
    findings = doctor(root=node.root)
    assert words in said(findings, check, state)
    assert amiss(findings) == {(check, state)} - {(check, "ok")}


def test_a_guest_does_not_trust_its_bus(node, doctor):
    node.write({"proc/cpuinfo": "flags\t: fpu hypervisor avx2"})
    assert amiss(doctor(root=node.root)) == {(check, "not measured") for check in OF_THE_BUS}


def test_nothing_is_fine_where_nothing_can_be_read(node, doctor):
    shutil.rmtree(node.root)
    (node.root / "sys").mkdir(parents=True)
    findings = doctor(root=node.root)
    assert {each["state"] for each in findings if each["check"] in FROM_FILES} == {"not measured"}


def test_a_kernel_that_hides_its_iommu(node, doctor):
    (node.root / "sys/kernel/iommu_groups").rmdir()
    assert amiss(doctor(root=node.root)) == {("iommu", "not measured")}


def test_each_gpu_is_placed_against_the_card(node, doctor):
    for port, gpu in (
        (f"{COMPLEX}/0000:40:03.1", "0000:45:00.0"),
        (f"{COMPLEX}0/0000:80:01.1", "0000:81:00.0"),
    ):
        node.add(port)
        node.add_gpu(f"{port}/{gpu}")
    findings = doctor(root=node.root)
    assert "GPU 0000:43:00.0: on one switch" in said(findings, "peer-to-peer", "ok")
    assert "GPU 0000:45:00.0: on one root complex" in said(findings, "peer-to-peer", "ok")
    assert "GPU 0000:81:00.0: on two root complexes" in said(findings, "peer-to-peer", "warning")


def test_what_is_not_there_is_absent(node, doctor):
    node.remove(CARD)
    assert amiss(doctor(root=node.root)) == {("peer-to-peer", "absent")}
    node.remove(GPU)
    assert amiss(doctor(root=node.root)) == {(check, "absent") for check in OF_THE_BUS}
    node.write({"proc/driver/nvidia/version": None})
    findings = doctor(root=node.root)
    has_real_driver = "the driver is for" in str(findings)
    assert said(findings, "driver", "not measured" if has_real_driver else "absent")


def test_a_card_without_its_driver(node, doctor):
    node.write({f"{CARD}/driver": None})
    assert "0000:44:00.0 is on the bus, and its driver is none" in said(
        doctor(root=node.root), "card", "warning"
    )


def served(**options):
    return [BEAMRIG, "card", "exec", "--loopback", *flags(**options), "--"]


@pytest.mark.parametrize(
    ("card", "check", "state", "words"),
    [
        ({}, "card", "ok", "(c1100, firmware 0x06060000, served by the model): GpuAsyncCore 5, up to 1024"),
        ({"card": "kcu1500", "panels": 2}, "card", "ok", "/dev/datadev_1 (kcu1500"),
        ({"core_version": 0}, "card", "warning", "the firmware has no GPU path"),
        ({"driver": "no-gpu"}, "card", "warning", "the driver has no GPU path"),
        ({"core_version": 9}, "card", "warning", "CoreVersion is 9"),
        ({"host_buffer_bytes": 4096}, "card buffers", "ok", "a frame of epixuhr takes 95"),
        ({"buses": "04,05,53,84,85,a1,d5"}, "card", "ok", "/dev/datadev_d5 (c1100"),
    ],
)
def test_a_served_card(node, doctor, card, check, state, words):
    assert words in said(doctor(before=served(**card), root=node.root), check, state)


def test_more_buffers_than_a_process_may_map(node, doctor):
    node.write({"proc/sys/vm/max_map_count": "5000"})
    assert said(doctor(before=served(), root=node.root), "card buffers", "warning")


def test_a_card_that_is_named_must_work(node, doctor, tmp_path):
    findings = doctor(before=served(), card="/dev/datadev_0", panels=2, status=4)
    assert "/dev/datadev_0" in said(findings, "card", "ok")
    assert "cannot open /dev/datadev_1" in said(findings, "card", "problem")
    (tmp_path / "plain").touch()
    assert "is no datadev card" in said(doctor(card=tmp_path / "plain", status=4), "card", "problem")


def test_a_card_needs_the_open_kernel_module_and_a_place_on_the_bus(node, doctor):
    node.write(
        {"proc/driver/nvidia/version": "NVRM version: NVIDIA UNIX x86_64 Kernel Module  535.183.01  Sun"}
    )
    node.remove(CARD)
    findings = doctor(before=served(), root=node.root)
    assert "NVIDIA 535.183.01, proprietary" in said(findings, "driver", "warning")
    assert "does not show the card" in said(findings, "peer-to-peer", "not measured")


def test_a_gpu_that_is_asked_for_must_work(node, doctor):
    assert not said(doctor(backend="cuda", status=4), "gpu", "ok")


@pytest.mark.gpu
def test_a_real_gpu(doctor):
    findings = doctor(backend="cuda")
    assert "compute capability" in said(findings, "gpu", "ok") + said(findings, "gpu", "warning")
    assert "a kernel has run" in said(findings, "cuda", "ok")
    assert not said(findings, "pcie link", "absent")


@pytest.mark.parametrize(("kind", "words"), [("tmpfs", "the job's memory"), ("nfs4", "a local disk")])
def test_the_kind_of_storage(node, doctor, tmp_path, kind, words):
    device = tmp_path.stat().st_dev
    node.write({"proc/self/mountinfo": f"30 1 {os.major(device)}:{os.minor(device)} / / rw - {kind} a rw"})
    assert words in said(doctor(root=node.root), "storage", "warning")


def test_a_small_disk(node, doctor, tmp_path):
    (tmp_path / "small").mkdir()
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=1m none small && exec "$@"', "-"]
    if subprocess.run([*mounted, "true"], cwd=tmp_path, check=False).returncode:
        unavailable("namespaces", "cannot mount in a namespace")
    assert "has 0.0 GiB free" in said(doctor("small", before=mounted), "storage", "warning")


def test_a_folder_that_is_missing(node, doctor):
    findings = doctor("no whére", status=4)
    assert "cannot write to no whére: No such file" in said(findings, "storage", "problem")
    assert said(findings, "cufile", "not measured")


def test_a_limit_on_file_sizes_stops_the_fibre(node, doctor):
    findings = doctor(status=4, limit=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (65536, 65536)))
    assert "ulimit -f" in said(findings, "shared memory", "problem")


@pytest.mark.parametrize("host", ["gds", "compatibility", "no-udev"])
def test_cufile(doctor, tmp_path, monkeypatch, backend, host):
    for name in ["libcufile.so.0"] + ["libcuda.so.1"] * (backend == "cpu"):
        (tmp_path / name).symlink_to(PREFIX / "tests" / "libcufile.so.0")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("STAND_IN_HOST", host)
    state, words = {
        "gds": ("ok", "from GPU memory") if backend == "cuda" else ("not measured", "from host memory"),
        "compatibility": ("warning", "compatibility mode, because"),
        "no-udev": ("warning", "no udev database"),
    }[host]
    assert words in said(doctor(backend=backend), "cufile", state)


def test_bad_input_is_refused_before_any_check(tmp_path):
    (tmp_path / "kept").write_text("mine")
    for words, message in (
        (["--json", tmp_path / "kept"], "exists"),
        (["--root", tmp_path], "neither proc nor sys"),
        ([""], "empty"),
    ):
        done = beamrig("doctor", *words, status=2)
        assert message in done.stderr
        assert not done.stdout
    assert (tmp_path / "kept").read_text() == "mine"
