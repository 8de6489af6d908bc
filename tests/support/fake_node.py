"""/sys and /proc of a two-socket node that is fit for GPUDirect, for a test to spoil."""

import struct

COMPLEX = "sys/devices/pci0000:40"
ROOT_PORT = f"{COMPLEX}/0000:40:01.1"
SWITCH = f"{ROOT_PORT}/0000:41:00.0"
GPU_PORT, CARD_PORT = f"{SWITCH}/0000:42:00.0", f"{SWITCH}/0000:42:08.0"
GPU, CARD = f"{GPU_PORT}/0000:43:00.0", f"{CARD_PORT}/0000:44:00.0"
LIMITS = "Limit  Soft Limit  Hard Limit  Units\nMax locked memory  {}  unlimited  bytes\n"


def config(acs_control):
    """Error reporting, then ACS with everything supported."""
    space = bytearray(4096)
    struct.pack_into("<I", space, 0x100, 0x148 << 20 | 1 << 16 | 0x01)
    struct.pack_into("<IHH", space, 0x148, 1 << 16 | 0x0D, 0x7F, acs_control)
    return bytes(space)


def bars(second_bytes):
    first = 0x26000000000
    return f"0xf6000000 0xf6ffffff 0x40200\n{first:#018x} {first + second_bytes - 1:#018x} 0x14220c"


class Node:
    def __init__(self, root):
        self.root = root
        for bridge in (ROOT_PORT, SWITCH, GPU_PORT):
            self.add(bridge)
        self.add(CARD_PORT, lanes=8)
        self.add_gpu(GPU)
        self.add(f"{GPU_PORT}/0000:43:00.1", "0x10de", "0x1aef", "0x040300")  # its sound
        self.add_card(CARD)
        (root / "sys/kernel/iommu_groups").mkdir(parents=True)
        self.write(
            {
                "sys/devices/system/node/online": "0-1",
                "proc/cpuinfo": "flags\t: fpu avx2",
                "proc/meminfo": "MemTotal: 263000000 kB\nMemFree: 1000 kB\nMemAvailable: 104857600 kB",
                "proc/self/status": "Cpus_allowed:\tf0000\nCpus_allowed_list:\t16-18,48",
                "proc/self/limits": LIMITS.format("unlimited"),
                "proc/self/cgroup": "0::/slurm/job_7/step",
                "sys/fs/cgroup/slurm/job_7/step/memory.max": "max",
                "proc/sys/vm/max_map_count": "65530",
                "proc/sys/net/core/rmem_max": "33554432",
                "proc/driver/nvidia/version": "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  "
                "580.95.05  Release Build\nGCC version:  gcc version 13.3.0",
            }
        )

    def write(self, files):
        """None removes a file."""
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                path.unlink()
            else:
                path.write_bytes(content if isinstance(content, bytes) else f"{content}\n".encode())

    def link(self, name, target):
        (self.root / target).mkdir(parents=True, exist_ok=True)
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).symlink_to("../" * name.count("/") + target)

    def add(self, path, vendor="0x1000", device="0xc010", kind="0x060400", lanes=16):
        files = {"vendor": vendor, "device": device, "class": kind, "config": config(0x01)}
        files |= {"numa_node": 1, "local_cpulist": "16-31,48-63"}
        for when in ("current", "max"):
            files |= {f"{when}_link_speed": "16.0 GT/s PCIe", f"{when}_link_width": lanes}
        self.write({f"{path}/{name}": content for name, content in files.items()})
        self.link(f"sys/bus/pci/devices/{path.rpartition('/')[2]}", path)

    def add_gpu(self, path):
        self.add(path, "0x10de", "0x2331", "0x030200")
        self.write({f"{path}/resource": bars(128 << 30)})

    def add_card(self, path):
        self.add(path, "0x1a4a", "0x2030", "0x118000", lanes=8)
        self.link(f"{path}/driver", "sys/bus/pci/drivers/datadev")

    def remove(self, path):
        (self.root / "sys/bus/pci/devices" / path.rpartition("/")[2]).unlink()
