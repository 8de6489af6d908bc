#include "harness/daq/run_control.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

#include "common/base/stop.h"
#include "common/base/text.h"
#include "common/base/util.h"
#include "common/io/json_file.h"
#include "harness/daq/description.h"

#define ROLL_CALL_NS (100 * NS_PER_MS)
/* A DRP answers Configure's first phase before its reader has emptied the card. Real control waits too. */
#define BEFORE_CONFIGURE_NS NS_PER_SECOND
/* It also answers a second phase before it has looked whether a file is open, or has closed that. */
#define AFTER_FILE_CHANGE_NS (250 * NS_PER_MS)

enum {
    LONGEST_MESSAGE = 1 << 16
};

/* A member is a program as run control knows it. */
struct member {
    uint64_t id;
    const char *level; /* "drp" or "teb", once it has answered the roll call */
    json_t *entry;     /* of the table that alloc and connect send */
    bool is_awaited;
};

struct message {
    uint64_t sender;
    const char *key, *id;
    json_t *body, *whole;
};

static enum status keep_waiting(const struct run_control *control, struct error *error)
{
    return control->abandoned ? FAIL(error, STATUS_HOST, "run control was stopped") : stop_check(error);
}

static enum status pause_for(const struct run_control *control, uint64_t duration, struct error *error)
{
    for (uint64_t end = clock_now() + duration, now; (now = clock_now()) < end;) {
        TRY(keep_waiting(control, error));
        clock_sleep_until(min_u64(end, now + 10 * NS_PER_MS));
    }
    return STATUS_OK;
}

static enum status enter_step(struct run_control *control, const char *phase, const char *key,
                              struct error *error)
{
    TRY(keep_waiting(control, error));
    snprintf(control->step, sizeof control->step, "at %s%.20s", phase, key);
    return STATUS_OK;
}

/* A sender's ID has 64 bits without a sign, which jansson refuses. So it is taken out of the text first. */
static enum status parse_message(char *text, struct message *message, struct error *error)
{
    static const char key[] = "\"sender_id\"";
    char *digits = strstr(text, key), *end;
    *message = (struct message){0};
    if (digits) {
        digits += strlen(key) + strspn(digits + strlen(key), ": \t\r\n");
        message->sender = strtoull(digits, &end, 10);
        for (char *at = digits; at < end; at++)
            *at = at == digits ? '0' : ' ';
    }
    json_error_t problem;
    if (!(message->whole = json_loads(text, 0, &problem)) ||
        json_unpack_ex(message->whole, &problem, 0, "{s{ss ss sI} so}", "header", "key", &message->key,
                       "msg_id", &message->id, "sender_id", &(json_int_t){0}, "body", &message->body))
        return FAIL(error, STATUS_WRONG_DATA, "a program sent a message that is not as run control's: %s",
                    problem.text);
    return STATUS_OK;
}

static const struct started_program *program_of(const struct run_control *control,
                                                const struct member *member)
{
    return &control->programs->items[member - control->members];
}

static struct member *find_member(const struct run_control *control, uint64_t id)
{
    for (size_t i = 0; i < control->programs->count; i++)
        if (control->members[i].level && control->members[i].id == id)
            return &control->members[i];
    return NULL;
}

static enum status enrol(struct run_control *control, const struct message *message, struct error *error)
{
    const char *level = json_object_get(message->body, "drp") ? "drp" : "teb";
    json_t *entry = json_object_get(message->body, level);
    const char *alias = json_text_at(json_object_get(entry, "proc_info"), "alias");
    size_t index = 0, peers = 0;
    while (index < control->programs->count && strcmp(control->programs->items[index].name, alias) != 0)
        index++;
    if (index == control->programs->count || control->members[index].level)
        return FAIL(
            error, STATUS_WRONG_DATA,
            "a program answered with the alias '%s', but each must be a drp or a teb that has its own "
            "name in the description as its alias",
            alias);
    control->members[index] = (struct member){message->sender, level, json_incref(entry), false};
    /* The numbers follow the description, whoever answers first, since a DRP's is that of its stream. */
    for (size_t i = 0; i < control->programs->count; i++)
        if (control->members[i].level && !strcmp(control->members[i].level, level))
            json_object_set_new(control->members[i].entry, strcmp(level, "drp") ? "teb_id" : "drp_id",
                                json_integer((json_int_t)peers++));
    json_object_set_new(entry, "active", json_integer(1));
    if (!strcmp(level, "drp"))
        json_object_set_new(entry, "det_info", json_pack("{si}", "readout", 0));
    return STATUS_OK;
}

static enum status take_message(struct run_control *control, const struct message *message, const char *key,
                                const char *id, struct error *error)
{
    struct member *member = find_member(control, message->sender);
    const char *complaint = json_text_at(message->body, "err_info");
    if (json_object_get(message->body, "err_info") && strcmp(message->key, "warning") != 0) {
        control->culprit = member ? program_of(control, member) : NULL;
        return FAIL(error, STATUS_WRONG_DATA, "%s reported an error: %.300s",
                    member ? control->culprit->name : "a program", complaint);
    }
    if (strcmp(message->key, key) != 0)
        return STATUS_OK;
    if (!strcmp(key, "rollcall"))
        return member ? STATUS_OK : enrol(control, message, error);
    if (!member)
        return STATUS_OK;
    if (strcmp(message->id, id) != 0) {
        control->culprit = program_of(control, member);
        return FAIL(error, STATUS_WRONG_DATA, "%s answered with the ID %.40s, not %s", control->culprit->name,
                    message->id, id);
    }
    member->is_awaited = false;
    if (!strcmp(key, "alloc"))
        json_object_update(member->entry, json_object_get(message->body, member->level));
    return STATUS_OK;
}

static enum status receive(struct run_control *control, const char *key, const char *id, struct error *error)
{
    char text[LONGEST_MESSAGE];
    struct message message;
    TRY(keep_waiting(control, error));
    if (!zeromq_pull(&control->sockets, text, sizeof text))
        return STATUS_OK;
    enum status status = parse_message(text, &message, error);
    status = status ? status : take_message(control, &message, key, id, error);
    json_decref(message.whole);
    return status;
}

static const struct member *first_awaited(const struct run_control *control)
{
    for (size_t i = 0; i < control->programs->count; i++)
        if (control->members[i].is_awaited)
            return &control->members[i];
    return NULL;
}

static enum status check_limit(struct run_control *control, struct wait_limit *limit, struct error *error)
{
    const struct member *member = first_awaited(control);
    if (!member || !wait_limit_is_over(limit, clock_now()))
        return STATUS_OK;
    control->culprit = program_of(control, member);
    return FAIL(error, STATUS_WRONG_DATA, "%s did not answer within %g s (--peer-timeout)",
                control->culprit->name, limit->seconds);
}

/* With a level, only its members have to answer. */
static enum status await_answers(struct run_control *control, const char *level, const char *key, uint64_t id,
                                 struct error *error)
{
    char id_text[24];
    struct wait_limit limit = {.seconds = control->timeout};
    snprintf(id_text, sizeof id_text, "%" PRIu64, id);
    for (size_t i = 0; i < control->programs->count; i++)
        control->members[i].is_awaited = !level || !strcmp(control->members[i].level, level);
    while (first_awaited(control)) {
        TRY(receive(control, key, id_text, error));
        TRY(check_limit(control, &limit, error));
    }
    return STATUS_OK;
}

/* This takes over `body`. The text is put together here, as alloc's IDs are too large for jansson. */
static enum status publish(struct run_control *control, const char *key, json_t *body, struct error *error)
{
    const bool lists_ids = !strcmp(key, "alloc");
    char *text = NULL;
    size_t size;
    FILE *stream = body ? open_memstream(&text, &size) : NULL;
    if (stream) {
        fprintf(stream,
                "{\"header\": {\"key\": \"%s\", \"msg_id\": \"%" PRIu64 "\", \"sender_id\": 0}, \"body\": {",
                key, ++control->messages_sent);
        for (size_t i = 0; lists_ids && i < control->programs->count; i++)
            fprintf(stream, "%s%" PRIu64, i ? ", " : "\"ids\": [", control->members[i].id);
        fputs(lists_ids ? "], " : "", stream);
        json_dumpf(body, stream, JSON_EMBED);
        fputs("}}", stream);
    }
    json_decref(body);
    const char *topic = lists_ids || !strcmp(key, "rollcall") ? "all" : "partition";
    enum status status = !stream || fclose(stream) ? FAIL_NO_MEMORY(error)
                                                   : zeromq_publish(&control->sockets, topic, text, error);
    free(text);
    return status;
}

static enum status ask(struct run_control *control, const char *phase, const char *key, json_t *body,
                       struct error *error)
{
    enum status status = enter_step(control, phase, key, error);
    if (status)
        json_decref(body);
    TRY(status ? status : publish(control, key, body, error));
    return await_answers(control, NULL, key, control->messages_sent, error);
}

static enum status call_roll(struct run_control *control, struct error *error)
{
    struct wait_limit limit = {.seconds = control->timeout};
    if (!(control->members = calloc(control->programs->count, sizeof *control->members)))
        return FAIL_NO_MEMORY(error);
    for (size_t i = 0; i < control->programs->count; i++)
        control->members[i].is_awaited = true;
    for (uint64_t next_call = 0; first_awaited(control);) {
        if (clock_now() >= next_call) {
            TRY(publish(control, "rollcall", json_object(), error));
            next_call = clock_now() + ROLL_CALL_NS;
        }
        TRY(receive(control, "rollcall", "", error));
        TRY(check_limit(control, &limit, error));
    }
    return STATUS_OK;
}

/* With this pv_base a DRP asks EPICS for nothing. */
static json_t *make_table(const struct run_control *control)
{
    json_t *table =
        json_pack("{s{} s{} s{s{s{ss ss si}}}}", "drp", "teb", "control", "0", "control_info", "instrument",
                  control->description->instrument, "pv_base", "*simulator*", "slow_update_rate", 1);
    for (size_t i = 0; i < control->programs->count; i++) {
        char id[24];
        snprintf(id, sizeof id, "%" PRIu64, control->members[i].id);
        json_object_set(json_object_get(table, control->members[i].level), id, control->members[i].entry);
    }
    return table;
}

/* A program subscribes to the later messages as it answers alloc, but over another connection. What is
 * published before the subscription has arrived would never reach it. */
static enum status await_subscriptions(struct run_control *control, struct error *error)
{
    struct wait_limit limit = {.seconds = control->timeout};
    size_t count = 0;
    while ((count += zeromq_new_subscribers(&control->sockets, "partition")) < control->programs->count) {
        TRY(receive(control, "", "", error));
        if (wait_limit_is_over(&limit, clock_now()))
            return FAIL(error, STATUS_WRONG_DATA, "only %zu of %zu programs subscribed to 'partition'", count,
                        control->programs->count);
    }
    return STATUS_OK;
}

static enum status connect_programs(struct run_control *control, struct error *error)
{
    TRY(call_roll(control, error));
    control->has_all = true;
    TRY(ask(control, "", "alloc", make_table(control), error));
    TRY(await_subscriptions(control, error));
    return ask(control, "", "connect", make_table(control), error);
}

static struct short_text key_of(enum transition transition)
{
    struct short_text key = {""};
    const char *name = transition_name(transition);
    for (size_t i = 0; name[i]; i++)
        key.text[i] = (char)tolower(name[i]);
    return key;
}

static json_t *make_body(const struct run_control *control, const struct cue *cue)
{
    if (cue->transition == TRANSITION_CONFIGURE)
        return json_pack("{ss ss sO}", "config_alias", "BEAM", "trigger_config", "beamrig", "trigger_body",
                         control->description->trigger);
    if (cue->transition == TRANSITION_BEGIN_RUN)
        return json_pack("{s{s{ss sI}}}", "phase1Info", "run_info", "experiment_name", XTC2_EXPERIMENT,
                         "run_number", (json_int_t)cue->run);
    return json_object();
}

static enum status first_phase(void *context, const struct cue *cue, struct error *error)
{
    struct run_control *control = context;
    if (!control->members)
        TRY(connect_programs(control, error));
    control->disable_began = clock_now();
    TRY(ask(control, "phase 1 of ", key_of(cue->transition).text, make_body(control, cue), error));
    TRY(enter_step(control, "phase 2 of ", key_of(cue->transition).text, error));
    return cue->transition == TRANSITION_CONFIGURE ? pause_for(control, BEFORE_CONFIGURE_NS, error)
                                                   : STATUS_OK;
}

static enum status second_phase(void *context, const struct cue *cue, struct error *error)
{
    struct run_control *control = context;
    TRY(await_answers(control, "drp", "timingTransition", cue->pulse_id, error));
    switch (cue->transition) {
    case TRANSITION_ENABLE:
        snprintf(control->step, sizeof control->step, "during the events");
        return STATUS_OK;
    case TRANSITION_DISABLE:
        control->all_drains += clock_now() - control->disable_began;
        control->longest_drain = max_u64(control->longest_drain, clock_now() - control->disable_began);
        return STATUS_OK;
    case TRANSITION_CONFIGURE:
    case TRANSITION_END_RUN:
        return pause_for(control, AFTER_FILE_CHANGE_NS, error);
    case TRANSITION_UNCONFIGURE:
        /* The files are closed. Disconnect is left out: SLAC's TEB aborts whenever a DRP is the quicker to
         * act on it, which on a busy host is a matter of chance. */
        snprintf(control->step, sizeof control->step, "after unconfigure");
        control->finished = true;
        return STATUS_OK;
    default:
        return STATUS_OK;
    }
}

enum status run_control_open(struct run_control *control, const struct plan *plan,
                             const struct programs *programs, struct error *error)
{
    control->description = plan->pipeline;
    control->programs = programs;
    control->timeout = plan->scenario.link.peer_timeout;
    snprintf(control->step, sizeof control->step, "at rollcall");
    return zeromq_open(&control->sockets, error);
}

struct conductor run_control_conductor(struct run_control *control)
{
    return (struct conductor){.before = first_phase, .after = second_phase, .context = control};
}

void run_control_close(struct run_control *control)
{
    for (size_t i = 0; control->members && i < control->programs->count; i++)
        json_decref(control->members[i].entry);
    free(control->members);
    zeromq_close(&control->sockets);
}
