/* GPUs and cards on the PCI bus, as sysfs shows them. */
#pragma once

#include "harness/doctor/doctor.h"

enum {
    PCI_MOST_DEVICES = 64,
    PCI_PATH_BYTES = 512,
};

struct pci_device {
    bool is_card;
    char name[48];             /* "GPU 0000:41:00.0" */
    char path[PCI_PATH_BYTES]; /* below /sys/devices: the root complex, then each bridge, then itself */
};

struct pci_bus {
    size_t count;
    struct pci_device devices[PCI_MOST_DEVICES];
};

/* The cards, and the GPU that CUDA has opened, or else all of NVIDIA's. False if sysfs has no PCI devices. */
bool pci_scan(const struct doctor *doctor, struct pci_bus *bus);

/* Turns the path of a device into that of the bridge above it. False at the root complex. */
bool pci_go_up(char path[PCI_PATH_BYTES]);

void pci_check_link(struct doctor *doctor, const struct pci_device *device);
void pci_check_numa(struct doctor *doctor, const struct pci_device *device);

/* What stands in the way of one device writing into another's memory. */
void pci_check_iommu(struct doctor *doctor, const struct pci_device *device);
void pci_check_acs(struct doctor *doctor, const struct pci_device *device);
void pci_check_peers(struct doctor *doctor, const struct pci_device *card, const struct pci_device *gpu);
