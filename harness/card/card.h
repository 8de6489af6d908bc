/* The two halves of `beamrig card`. */
#pragma once

#include <jansson.h>

#include "common/cli/scenario.h"
#include "common/io/outputs.h"
#include "emulator/monitor.h"
#include "firmware-models/served/served_card.h"

extern const char *const driver_names[]; /* by enum driver_kind */

/* These say what kind of card and driver `card exec` serves. */
struct exec_card {
    enum driver_kind driver;
    enum peer_fault peer_fault;
    uint64_t core_version, host_buffer_bytes;
    uint64_t lanes; /* that carry a panel each; 0 is 1 */
    bool loopback, stream_to_gpu;
    char channel[PATH_MAX], buses[PATH_MAX]; /* as the options, or empty */
    char control[PATH_MAX];                  /* the name of a steered emulator, or empty */
};

/* These are the defaults of its options too. */
#define USUAL_CARD ((struct exec_card){.core_version = CARD_CORE_VERSION})

struct exec_request {
    const struct scenario *scenario;
    const struct exec_card *card;
    const char *from;      /* as the option */
    struct output *golden; /* or NULL */
    char *const *program;
    json_t *named_settings;  /* for the golden file */
    struct monitor *monitor; /* or NULL */
};

struct regs_request {
    const struct card_settings *card;
    bool of_model;
    const char *names; /* or NULL for all */
    double trace;      /* seconds */
};

/* Returns the program's own exit status once it has run. */
enum status card_exec(const struct exec_request *request, struct error *error);

enum status card_regs(const struct regs_request *request, struct error *error);
