/* The cards, through their driver. It only reads, so a run may be using them. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "common/base/util.h"
#include "common/link/fibre.h"
#include "firmware-models/real/real_card.h"
#include "harness/doctor/doctor.h"

enum {
    OTHER_MAPPINGS = 4096, /* that a process needs for itself */
};

static const char *type_name(uint32_t hardware_type)
{
    enum {
        SECOND_ENDPOINT = 0x1000
    };
    for (enum card_kind kind = 0; card_names[kind]; kind++)
        if (card_type_of(kind)->hardware_type == (hardware_type & ~(uint32_t)SECOND_ENDPOINT))
            return card_names[kind];
    return "an unknown board";
}

static void check_gpu_path(struct doctor *doctor, const struct real_card *real, const char *name)
{
    const struct card *card = &real->card;
    if (card->unknown_version)
        doctor_find(doctor, "card", FINDING_WARNING, "load firmware with a known core, or use --route host",
                    "%s: CoreVersion is %u, and only 1 to %d are known", name, card->unknown_version,
                    CARD_CORE_VERSION);
    else if (!card->layout.version)
        doctor_find(doctor, "card", FINDING_WARNING, "load firmware with GpuAsyncCore, or use --route host",
                    "%s: the firmware has no GPU path", name);
    else if (ioctl(real->device.descriptor, DATADEV_GPU_PRESENT, 0) != 1)
        doctor_find(doctor, "card", FINDING_WARNING,
                    "build a current datadev against NVIDIA's open kernel modules, or use --route host",
                    "%s: the driver has no GPU path for this firmware", name);
    else
        doctor_find(doctor, "card", FINDING_OK, NULL, "%s: GpuAsyncCore %u, up to %u GPU buffers", name,
                    card->layout.version, card->max_buffers);
}

/* The host route and the sender map each of the driver's buffers by itself. */
static void check_host_buffers(struct doctor *doctor, const struct datadev *device)
{
    const uint32_t needed = device->buffer_count + OTHER_MAPPINGS;
    char remedy[128];
    double most;
    enum finding_state state = !host_number(doctor, "/proc/sys/vm", "max_map_count", "", &most)
                                   ? FINDING_UNMEASURED
                               : most < needed ? FINDING_WARNING
                                               : FINDING_OK;
    snprintf(remedy, sizeof remedy, "the host route and sending need a vm.max_map_count of at least %u",
             needed);
    doctor_find(doctor, "card buffers", state, state == FINDING_OK ? NULL : remedy,
                "%s: %u on the host of %u bytes; a frame of %s takes %u", device->path, device->buffer_count,
                device->buffer_bytes, doctor->detector.name,
                (unsigned)divide_up(fibre_event_bytes(&doctor->detector), device->buffer_bytes));
}

static enum status probe(struct real_card *real, char *name, size_t size, struct error *error)
{
    struct card *card = &real->card;
    uint32_t type, firmware;
    TRY(card_probe(card, error));
    TRY(card->read(card, REG_HARDWARE_TYPE, &type, error));
    TRY(card->read(card, REG_FIRMWARE_VERSION, &firmware, error));
    snprintf(name, size, "%s (%s, firmware 0x%08X%s)", real->device.path, type_name(type), firmware,
             getenv(SERVED_CARDS_VARIABLE) ? ", served by the model" : "");
    return STATUS_OK;
}

static void check_card(struct doctor *doctor, const char *list, uint32_t panel)
{
    /* A card that merely stands in the node does not keep a run on the model from working. */
    enum finding_state failed = doctor->scenario->link.card.paths[0] ? FINDING_PROBLEM : FINDING_WARNING;
    struct real_card real = {0};
    struct error error;
    char name[2 * DATADEV_PATH_MAX];
    if (real_card_open(&real, list, panel, &error)) {
        doctor_find(doctor, "card", failed,
                    "see the path, that you may read and write it, and the driver's lines in dmesg", "%s",
                    error.message);
    } else if (probe(&real, name, sizeof name, &error)) {
        doctor_find(doctor, "card", failed,
                    "see 'beamrig card regs'; load known firmware and restart the host", "%s: %s",
                    real.device.path, error.message);
    } else {
        check_gpu_path(doctor, &real, name);
        check_host_buffers(doctor, &real.device);
    }
    doctor->has_card |= real.device.is_open;
    real_card_close(&real);
}

void doctor_check_cards(struct doctor *doctor)
{
    const struct scenario *scenario = doctor->scenario;
    const char *named = scenario->link.card.paths;
    char present[DATADEV_LIST_BYTES];
    datadev_list_present(present);
    if (!*named && !*present) {
        doctor_find(doctor, "card", FINDING_ABSENT, "runs use the model; for a card, load the datadev driver",
                    "there is no " DATADEV_PREFIX "*");
        return;
    }
    const uint64_t count = *named ? max_u64(scenario->detector.panels, datadev_count_listed(named))
                                  : datadev_count_listed(present);
    for (uint32_t panel = 0; panel < count; panel++)
        check_card(doctor, *named ? named : present, panel);
}
