/* An order is what the words of `beamrig control` ask for. */
#pragma once

#include "common/detector/timing.h"
#include "common/link/fault.h"

enum order_kind {
    ORDER_TRANSITION,
    ORDER_RATE,
    ORDER_FAULT,
    ORDER_STATUS,
    ORDER_QUIT,
};

struct order {
    enum order_kind kind;
    enum transition transition;
    uint64_t triggers; /* of an Enable, or 0 */
    double rate;       /* Hz; 0 is lockstep */
    struct fault_request fault;
};

enum status order_parse(const char *words, struct order *order, struct error *error);
