/* Whether a device has the slot and the cores that it should have. */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "harness/doctor/pci.h"

struct pcie_link {
    double speed, lanes; /* GT/s */
};

/* Before 8 GT/s, 8 bits take 10 on the wire; from there on, 128 take 130. */
static double gigabytes_per_second(struct pcie_link link)
{
    return link.speed * link.lanes / 8 * (link.speed < 8 ? 0.8 : 128.0 / 130);
}

static bool read_link(const struct doctor *doctor, const char *path, const char *speed, const char *width,
                      struct pcie_link *link)
{
    enum {
        MOST_LANES = 32 /* a device without a link shows 0, 63 or 255 */
    };
    return host_number(doctor, path, speed, "", &link->speed) &&
           host_number(doctor, path, width, "", &link->lanes) && link->lanes > 0 && link->lanes <= MOST_LANES;
}

void pci_check_link(struct doctor *doctor, const struct pci_device *device)
{
    /* An idle GPU slows its link down, so its speed is taken from what every port on the way can do. */
    const char *speed = device->is_card ? "current_link_speed" : "max_link_speed";
    char path[PCI_PATH_BYTES], narrowest[PCI_PATH_BYTES] = "", unread[PCI_PATH_BYTES] = "";
    struct pcie_link best = {0}, worst = {0}, link;
    memcpy(path, device->path, sizeof path);
    bool knows_best = read_link(doctor, path, "max_link_speed", "max_link_width", &best);
    do {
        if (!knows_best || !read_link(doctor, path, speed, "current_link_width", &link)) {
            memcpy(unread, path, sizeof path);
        } else if (!*narrowest || gigabytes_per_second(link) < gigabytes_per_second(worst)) {
            worst = link;
            memcpy(narrowest, path, sizeof path);
        }
    } while (knows_best && pci_go_up(path));

    char text[64];
    snprintf(text, sizeof text, "%s%g GT/s x%g (%.1f GB/s)", device->is_card ? "" : "up to ", worst.speed,
             worst.lanes, gigabytes_per_second(worst));
    if (*narrowest && gigabytes_per_second(worst) < gigabytes_per_second(best))
        doctor_find(
            doctor, "pcie link", FINDING_WARNING,
            "move it to a slot of its width and speed; see the slot's bifurcation and speed in the BIOS",
            "%s can do %g GT/s x%g, but gets %s at %s", device->name, best.speed, best.lanes, text,
            basename(narrowest));
    else if (*unread)
        doctor_find(doctor, "pcie link", FINDING_UNMEASURED, "see LnkSta in 'lspci -vv', as root on the host",
                    "%s: sysfs has no link for %s", device->name, basename(unread));
    else
        pci_find_fine(doctor, "pcie link", device->name, text);
}

/* A list such as "0-3,8". */
static bool parse_list(const char *text, cpu_set_t *cores)
{
    CPU_ZERO(cores);
    for (char *end;; text = end + 1) {
        unsigned long first = strtoul(text, &end, 10), last = first;
        if (end == text)
            return false;
        if (*end == '-')
            last = strtoul(end + 1, &end, 10);
        if (last >= CPU_SETSIZE)
            return false;
        for (; first <= last; first++)
            CPU_SET(first, cores);
        if (*end != ',')
            return true;
    }
}

void pci_check_numa(struct doctor *doctor, const struct pci_device *device)
{
    static const char key[] = "Cpus_allowed_list:";
    char text[HOST_TEXT_BYTES], remedy[160];
    cpu_set_t nodes, ours, near;
    double node;
    if (host_read(doctor, text, "/sys/devices/system/node/online") > 0 && parse_list(text, &nodes) &&
        CPU_COUNT(&nodes) == 1) {
        pci_find_fine(doctor, "numa", device->name, "the host has one node");
        return;
    }
    if (!host_number(doctor, device->path, "numa_node", "", &node) || node < 0 ||
        host_read(doctor, text, "%s/local_cpulist", device->path) <= 0 || !parse_list(text, &near) ||
        !host_line(doctor, "/proc/self/status", key, text) || !parse_list(text + strlen(key), &ours)) {
        doctor_find(doctor, "numa", FINDING_UNMEASURED, "see 'nvidia-smi topo -m', or the board's manual",
                    "%s: the kernel does not say which of our cores are near it", device->name);
        return;
    }
    CPU_AND(&near, &near, &ours);
    snprintf(text, sizeof text, "on node %g, with %d of our %d cores", node, CPU_COUNT(&near),
             CPU_COUNT(&ours));
    snprintf(
        remedy, sizeof remedy,
        "for timed runs use 'numactl --cpunodebind=%g --membind=%g', or sbatch --gres-flags=enforce-binding",
        node, node);
    if (CPU_EQUAL(&near, &ours))
        pci_find_fine(doctor, "numa", device->name, text);
    else
        doctor_find(doctor, "numa", FINDING_WARNING, remedy, "%s: %s", device->name, text);
}
