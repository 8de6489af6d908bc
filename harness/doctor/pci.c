#include "harness/doctor/pci.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/util.h"

#define DEVICES "/sys/bus/pci/devices"

enum {
    VENDOR_NVIDIA = 0x10DE,
    VENDOR_SLAC = 0x1A4A,
    DEVICE_DATADEV = 0x2030,
    CLASS_DISPLAY = 0x03,
};

static void consider(const struct doctor *doctor, struct pci_bus *bus, const char *address)
{
    char path[PATH_MAX];
    double vendor, id, class;
    if (bus->count == PCI_MOST_DEVICES || !host_resolve(doctor, DEVICES, address, path) ||
        !host_number(doctor, path, "vendor", "", &vendor) || !host_number(doctor, path, "device", "", &id) ||
        !host_number(doctor, path, "class", "", &class))
        return;
    const char *chosen = doctor->gpu.facts.address;
    bool is_card = vendor == VENDOR_SLAC && id == DEVICE_DATADEV;
    bool is_gpu = vendor == VENDOR_NVIDIA && (uint32_t) class >> 16 == CLASS_DISPLAY;
    if (!is_card && !(is_gpu && (!*chosen || !strcmp(address, chosen))))
        return;
    struct pci_device *device = &bus->devices[bus->count++];
    device->is_card = is_card;
    snprintf(device->name, sizeof device->name, "%s %.32s", is_card ? "card" : "GPU", address);
    snprintf(device->path, sizeof device->path, "%.*s", PCI_PATH_BYTES - 1, path);
}

bool pci_scan(const struct doctor *doctor, struct pci_bus *bus)
{
    char folder[2 * PATH_MAX];
    struct dirent **entries;
    snprintf(folder, sizeof folder, "%s" DEVICES, doctor->root);
    bus->count = 0;
    int count = scandir(folder, &entries, NULL, alphasort);
    if (count < 0)
        return false;
    for (int i = 0; i < count; i++) {
        consider(doctor, bus, entries[i]->d_name);
        free(entries[i]);
    }
    free((void *)entries);
    return count > 2; /* "." and ".." */
}

bool pci_go_up(char path[PCI_PATH_BYTES])
{
    char *slash = strrchr(path, '/');
    if (!slash)
        return false;
    *slash = '\0';
    /* A function's address has a dot, and a root complex such as pci0000:40 has none. */
    return strchr(basename(path), '.');
}

void pci_find_fine(struct doctor *doctor, const char *check, const char *name, const char *text)
{
    char line[HOST_TEXT_BYTES];
    /* A flag that only x86 has. */
    if (host_line(doctor, "/proc/cpuinfo", " hypervisor", line))
        doctor_find(doctor, check, FINDING_UNMEASURED, ON_THE_HOST, "%s: %s, as this virtual machine is told",
                    name, text);
    else
        doctor_find(doctor, check, FINDING_OK, NULL, "%s: %s", name, text);
}

static void check_bound(struct doctor *doctor, const struct pci_device *card)
{
    char driver[PATH_MAX];
    bool bound = host_resolve(doctor, card->path, "driver", driver);
    if (!bound || strcmp(basename(driver), "datadev") != 0)
        doctor_find(doctor, "card", FINDING_WARNING,
                    "load the datadev driver; dmesg says if it refuses the card",
                    "%s is on the bus, and its driver is %s", card->name, bound ? basename(driver) : "none");
}

/* For the checks that found nothing to look at. */
static void excuse(struct doctor *doctor, const char *const *checks, enum finding_state state,
                   const char *remedy, const char *cause)
{
    for (; *checks; checks++)
        doctor_find(doctor, *checks, state, remedy, "%s", cause);
}

static void check_peers(struct doctor *doctor, const struct pci_bus *bus, bool whole)
{
    size_t pairs = 0;
    const struct pci_device *end = bus->devices + bus->count;
    for (const struct pci_device *gpu = bus->devices; gpu < end; gpu++) {
        size_t cards = 0;
        for (const struct pci_device *card = bus->devices; card < end && !gpu->is_card; card++) {
            if (card->is_card) {
                pci_check_peers(doctor, card, gpu);
                cards++;
            }
        }
        if (cards)
            pci_check_window(doctor, gpu, cards);
        pairs += cards;
    }
    if (!pairs && whole)
        doctor_find(doctor, "peer-to-peer", FINDING_ABSENT, "only a real card that writes to a GPU needs it",
                    "the bus has no pair of card and GPU");
}

void doctor_check_bus(struct doctor *doctor)
{
    static const char *const checks[] = {"pcie link", "numa", "iommu", "acs", "peer-to-peer", NULL};
    static void (*const of_each[])(struct doctor *, const struct pci_device *) = {
        pci_check_link, pci_check_numa, pci_check_iommu, pci_check_acs};
    struct pci_bus bus;
    bool visible = pci_scan(doctor, &bus), has_gpu = false, has_card = false;
    for (size_t i = 0; i < bus.count; i++) {
        has_gpu |= !bus.devices[i].is_card;
        has_card |= bus.devices[i].is_card;
        if (bus.devices[i].is_card)
            check_bound(doctor, &bus.devices[i]);
    }
    for (size_t check = 0; check < COUNT_OF(of_each); check++)
        for (size_t i = 0; i < bus.count; i++)
            of_each[check](doctor, &bus.devices[i]);

    const char *hidden = !visible                                   ? "sysfs shows no PCI devices"
                         : doctor->gpu.facts.address[0] && !has_gpu ? "sysfs does not show CUDA's GPU"
                         : doctor->has_card && !has_card            ? "sysfs does not show the card"
                                                                    : NULL;
    if (hidden)
        excuse(doctor, checks, FINDING_UNMEASURED,
               "run this on the host itself, or give its /sys with --root", hidden);
    else if (!bus.count)
        excuse(doctor, checks, FINDING_ABSENT, "the CPU back end and the card model need none",
               "the bus has no NVIDIA GPU and no card");
    check_peers(doctor, &bus, bus.count && !hidden);
}
