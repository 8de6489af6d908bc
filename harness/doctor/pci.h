/* GPUs and cards on the PCI bus, as sysfs shows them. */
#pragma once

#include "harness/doctor/doctor.h"

#define ON_THE_HOST "run this on the host that has the devices"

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

/* FINDING_OK, but FINDING_UNMEASURED in a virtual machine, whose bus its host has made up. */
void pci_find_fine(struct doctor *doctor, const char *check, const char *name, const char *text);

void pci_check_link(struct doctor *doctor, const struct pci_device *device);
void pci_check_numa(struct doctor *doctor, const struct pci_device *device);

/* What stands in the way of one device writing into another's memory. */
void pci_check_iommu(struct doctor *doctor, const struct pci_device *device);
void pci_check_acs(struct doctor *doctor, const struct pci_device *device);
void pci_check_peers(struct doctor *doctor, const struct pci_device *card, const struct pci_device *gpu);

/* The part of a GPU's memory that `cards` cards can reach. */
void pci_check_window(struct doctor *doctor, const struct pci_device *gpu, size_t cards);
