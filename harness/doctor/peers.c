/* What can keep a card's writes from reaching a GPU. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/util.h"
#include "firmware-models/registers.h"
#include "harness/doctor/pci.h"
#include "pipeline/ingest/ingest.h"

enum {
    PLAIN_CONFIG_BYTES = 256, /* the extended capabilities follow */
    CONFIG_BYTES = 4096,
    CAPABILITY_ACS = 0x000D,
    ACS_CONTROL = 6,
    ACS_REDIRECTS = 1 << 2 | 1 << 3 | 1 << 5, /* requests, completions, egress control */
};

void pci_check_iommu(struct doctor *doctor, const struct pci_device *device)
{
    char path[PATH_MAX], type[HOST_TEXT_BYTES];
    if (!host_resolve(doctor, device->path, "iommu_group", path)) {
        if (host_resolve(doctor, "/sys/kernel", "iommu_groups", path))
            pci_find_fine(doctor, "iommu", device->name, "off");
        else
            doctor_find(doctor, "iommu", FINDING_UNMEASURED, ON_THE_HOST,
                        "%s: there is no /sys/kernel/iommu_groups", device->name);
    } else if (host_read(doctor, type, "%s/type", path) <= 0) {
        doctor_find(doctor, "iommu", FINDING_UNMEASURED, "see 'Default domain type' in dmesg",
                    "%s: it is on, and the kernel does not say whether it translates", device->name);
    } else if (!strcmp(type, "identity\n")) {
        pci_find_fine(doctor, "iommu", device->name, "on, and passing addresses through");
    } else {
        doctor_find(doctor, "iommu", FINDING_WARNING, "for GPUDirect, boot with iommu=pt or iommu=off",
                    "%s: its addresses are translated (%.*s)", device->name, (int)strcspn(type, "\n"), type);
    }
}

/* False where the configuration space cannot be read. */
static bool read_acs_control(const struct doctor *doctor, const char *bridge, uint16_t *control)
{
    char config[HOST_TEXT_BYTES];
    ssize_t size = host_read(doctor, config, "%s/config", bridge);
    *control = 0;
    if (size < CONFIG_BYTES)
        return false;
    uint32_t at = PLAIN_CONFIG_BYTES;
    for (unsigned steps = 0; at >= PLAIN_CONFIG_BYTES && steps < CONFIG_BYTES / 4; steps++) {
        uint32_t header = load_u32(config + at);
        if ((header & 0xFFFF) == CAPABILITY_ACS && at + ACS_CONTROL < CONFIG_BYTES) {
            *control = load_u16(config + at + ACS_CONTROL);
            return true;
        }
        at = header >> 20 & 0xFFC;
    }
    return at < PLAIN_CONFIG_BYTES; /* else the list runs in a circle, as when it reads as all ones */
}

void pci_check_acs(struct doctor *doctor, const struct pci_device *device)
{
    char path[PCI_PATH_BYTES], redirecting[PCI_PATH_BYTES] = "", remedy[2 * PCI_PATH_BYTES];
    unsigned unread = 0;
    size_t used = 0;
    memcpy(path, device->path, sizeof path);
    while (pci_go_up(path)) {
        uint16_t control;
        unread += !read_acs_control(doctor, path, &control);
        if (control & ACS_REDIRECTS)
            used += (size_t)snprintf(redirecting + used, sizeof redirecting - used, "%s%s", used ? ";" : "",
                                     basename(path));
    }
    snprintf(remedy, sizeof remedy,
             "for GPUDirect, turn ACS off in the BIOS or boot with pci=disable_acs_redir=%s; "
             "devices are then less isolated",
             redirecting);
    if (used)
        doctor_find(doctor, "acs", FINDING_WARNING, remedy, "%s: peer traffic is redirected at %s",
                    device->name, redirecting);
    else if (unread)
        doctor_find(doctor, "acs", FINDING_UNMEASURED, "run this as root on the host",
                    "%s: cannot read the capabilities of %u of the bridges above it", device->name, unread);
    else
        pci_find_fine(doctor, "acs", device->name, "no bridge above it redirects peer traffic");
}

static bool is_below(const char *path, const char *folder)
{
    return !strncmp(path, folder, strlen(folder)) && path[strlen(folder)] == '/';
}

void pci_check_peers(struct doctor *doctor, const struct pci_device *card, const struct pci_device *gpu)
{
    char above[PCI_PATH_BYTES], pair[2 * sizeof card->name + 8];
    snprintf(pair, sizeof pair, "%s and %s", card->name, gpu->name);
    memcpy(above, card->path, sizeof above);
    while (pci_go_up(above)) {
        if (is_below(gpu->path, above)) {
            pci_find_fine(doctor, "peer-to-peer", pair, "on one switch");
            return;
        }
    }
    if (is_below(gpu->path, above))
        pci_find_fine(doctor, "peer-to-peer", pair, "on one root complex");
    else
        doctor_find(doctor, "peer-to-peer", FINDING_WARNING,
                    "choose another --gpu, or move one of them; 'lspci -tv' shows the tree",
                    "%s: on two root complexes, between which GPUDirect is slow or fails", pair);
}

/* Each line of `resource` has a BAR's first address, its last, and flags. */
static uint64_t read_bar1_bytes(const struct doctor *doctor, const struct pci_device *gpu)
{
    char text[HOST_TEXT_BYTES];
    char *line = host_read(doctor, text, "%s/resource", gpu->path) > 0 ? strchr(text, '\n') : NULL;
    if (!line)
        return 0;
    uint64_t first = strtoull(line, &line, 16), last = strtoull(line, NULL, 16);
    return last > first ? last - first + 1 : 0;
}

void pci_check_window(struct doctor *doctor, const struct pci_device *gpu, size_t cards)
{
    const struct fibre_shape shape = fibre_shape_of(&doctor->detector, 1);
    uint64_t bytes = read_bar1_bytes(doctor, gpu),
             buffers = bytes / cards / ingest_buffer_bytes(&doctor->detector, &shape);
    bool enough = buffers >= CARD_MAX_BUFFERS;
    if (!bytes)
        doctor_find(doctor, "bar1", FINDING_UNMEASURED, "see 'nvidia-smi -q -d MEMORY'",
                    "%s: sysfs does not give its size", gpu->name);
    else
        doctor_find(doctor, "bar1", enough ? FINDING_OK : FINDING_WARNING,
                    enough ? NULL : "lower --buffers, or turn Resizable BAR on in the BIOS",
                    "%s: %" PRIu64 " MiB, at most %" PRIu64 " buffers for each card", gpu->name, bytes / MIB,
                    buffers);
}
