/* What can keep a card's writes from reaching a GPU. */
#include <stdio.h>

#include "common/util.h"
#include "harness/doctor/pci.h"

#define ON_THE_HOST "run this on the host that has the devices"

enum {
    PLAIN_CONFIG_BYTES = 256, /* the extended capabilities follow */
    CONFIG_BYTES = 4096,
    CAPABILITY_ACS = 0x000D,
    ACS_CONTROL = 6,
    ACS_REDIRECTS = 1 << 2 | 1 << 3 | 1 << 5, /* requests, completions, egress control */
};

/* A guest sees bridges and an IOMMU that its host has made up. Only x86 says so in this way. */
static bool is_guest(const struct doctor *doctor)
{
    char line[HOST_TEXT_BYTES];
    return host_line(doctor, "/proc/cpuinfo", " hypervisor", line);
}

static void find_clear(struct doctor *doctor, const char *check, const char *name, const char *text)
{
    if (is_guest(doctor))
        doctor_find(doctor, check, FINDING_UNMEASURED, ON_THE_HOST, "%s: a virtual machine hides the host's", name);
    else
        doctor_find(doctor, check, FINDING_OK, NULL, "%s: %s", name, text);
}

void pci_check_iommu(struct doctor *doctor, const struct pci_device *device)
{
    char path[PATH_MAX], type[HOST_TEXT_BYTES];
    if (!host_resolve(doctor, device->path, "iommu_group", path)) {
        if (host_resolve(doctor, "/sys/kernel", "iommu_groups", path))
            find_clear(doctor, "iommu", device->name, "off");
        else
            doctor_find(doctor, "iommu", FINDING_UNMEASURED, ON_THE_HOST,
                        "%s: there is no /sys/kernel/iommu_groups", device->name);
    } else if (host_read(doctor, type, "%s/type", path) <= 0) {
        doctor_find(doctor, "iommu", FINDING_UNMEASURED, "see 'Default domain type' in dmesg",
                    "%s: it is on, and the kernel does not say whether it translates", device->name);
    } else if (!strcmp(type, "identity\n")) {
        find_clear(doctor, "iommu", device->name, "on, and passing addresses through");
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
        doctor_find(doctor, "acs", FINDING_WARNING, remedy, "%s: peer traffic is redirected at %s", device->name,
                    redirecting);
    else if (unread)
        doctor_find(doctor, "acs", FINDING_UNMEASURED, "run this as root on the host",
                    "%s: cannot read the capabilities of %u of the bridges above it", device->name, unread);
    else
        find_clear(doctor, "acs", device->name, "no bridge above it redirects peer traffic");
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
            find_clear(doctor, "peer-to-peer", pair, "on one switch");
            return;
        }
    }
    if (is_below(gpu->path, above))
        find_clear(doctor, "peer-to-peer", pair, "on one root complex");
    else
        doctor_find(doctor, "peer-to-peer", FINDING_WARNING,
                    "choose another --gpu, or move one of them; 'lspci -tv' shows the tree",
                    "%s: on two root complexes, between which GPUDirect is slow or fails", pair);
}
