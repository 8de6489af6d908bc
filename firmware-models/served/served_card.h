/* A served card is a card and its datadev driver in shared memory, which the preload library shows to any
 * number of processes. The memory is a file laid out as the driver's mmap is: host buffers, then BAR0. After
 * those come the card's own frame buffer and this state. Nothing runs by itself: whoever takes the lock moves
 * the frames that can move. */
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include "common/link/datadev.h"
#include "firmware-models/model/card_model.h"

enum {
    SERVED_TX_BUFFERS = 1024, /* the driver's defaults; TX indices come first */
    SERVED_RX_BUFFERS = 1024,
    SERVED_HOST_BUFFERS = SERVED_TX_BUFFERS + SERVED_RX_BUFFERS,
    SERVED_FIBRE_BUFFERS = 16, /* of frames from the fibre */
    SERVED_BUFFERS = SERVED_HOST_BUFFERS + SERVED_FIBRE_BUFFERS,
    SERVED_HANDLES = 255,
    BAR_FIRST_REGISTER = 0x10000, /* below it is the driver's alone */
    BAR_BYTES = 0x1000000,
};

enum driver_kind {
    DRIVER_PRE_RELEASE, /* after 7.6.0, as SLAC runs it */
    DRIVER_RELEASED,    /* 7.5.0 */
    DRIVER_7_4,
    DRIVER_NO_GPU
};

enum peer_fault {
    PEER_FAULT_NONE,
    PEER_FAULT_PIN,
    PEER_FAULT_MAP
};

struct served_settings {
    enum card_kind kind;
    struct card_firmware firmware;
    enum driver_kind driver;
    enum peer_fault peer_fault;
    bool loopback;
    uint32_t buffer_bytes; /* of the driver's */
    uint32_t frame_bytes;  /* of the longest frame from the fibre */
    uint32_t panels,
        destination;          /* the fibre's panels come on consecutive lanes, and the first has this one */
    uint32_t frames_received; /* where that counter starts */
};

struct buffer_queue {
    uint32_t first, last, count;
};

struct served_state {
    uint64_t magic;
    pthread_mutex_t lock;
    struct served_settings settings;
    struct card_model model;
    uint32_t complaints;
    uint64_t pulse_taken; /* the highest pulse ID that a program has read, or got into a GPU buffer */
    /* SLAC's DAQ frees buffers that are free, just before it turns writing off. So that complaint waits here,
     * and is made only if a frame comes first. */
    struct error held_complaint;

    struct served_buffer {
        uint32_t next;   /* in its queue */
        uint32_t holder; /* the handle that has it by index, or 0 */
        uint32_t destination, flags, bytes, error;
        uint32_t delivered; /* bytes of an inbound frame that the driver's buffers have taken */
        uint64_t pulse_id;  /* of a frame from the fibre */
    } buffers[SERVED_BUFFERS];
    struct buffer_queue free_tx, free_rx, free_fibre;
    struct buffer_queue inbound; /* has come in over the fibre, and waits for a buffer */

    /* Each open() gets a handle, and handle 0 means none. */
    struct served_handle {
        bool is_open, has_claimed, has_listened;
        struct buffer_queue received;
    } handles[SERVED_HANDLES + 1];
    uint8_t readers[DATADEV_DESTINATIONS];

    struct served_gpu {
        pid_t process, thread; /* that added the buffers */
        uint32_t write_count, read_count;
        uint64_t addresses[CARD_MAX_BUFFERS];
        bool is_in_frame; /* that was sent in pieces, of which `dma` has those so far */
        struct card_dma dma;
    } gpu;
};

/* Each process has a view of its own. */
struct served_card {
    int file;
    uint8_t *memory;
    size_t bytes;
    struct served_state *state;
};

/* Both take a zeroed card. The caller closes it, also after a failure. */
enum status served_card_create(struct served_card *card, const struct served_settings *settings,
                               struct error *error);
enum status served_card_attach(struct served_card *card, const char *path, struct error *error);
void served_card_close(struct served_card *card);

/* Locking takes in what has been stored to the mapped registers; unlocking moves frames to the host's
 * buffers. All that follows needs the lock. */
void served_card_lock(struct served_card *card);
void served_card_unlock(struct served_card *card);

/* The card's server takes the lock this way, and gives up after a moment. A program can stop or hang while it
 * holds the lock, as in a call of CUDA's, and the server must still get to its time-outs and signals. */
bool served_card_try_lock(struct served_card *card);

uint8_t *served_buffer(const struct served_card *card, uint32_t index);
uint32_t *served_register(const struct served_card *card, uint32_t offset);

/* The queue must not be empty. */
uint32_t served_pop(struct served_card *card, struct buffer_queue *queue);
void served_push(struct served_card *card, struct buffer_queue *queue, uint32_t index);
void served_recycle(struct served_card *card, uint32_t index);

/* A handle lives while a descriptor holds a lock on that byte of the file, which follows dup, fork, mmap and
 * sudden death as a driver's own state does. Opening gives 0 if there are too many. */
uint32_t served_open_handle(struct served_card *card, int descriptor);
void served_reap_handles(struct served_card *card);

static inline bool served_routes_to_gpu(struct served_card *card)
{
    return *card_model_word(&card->state->model, REG_ROUTE_TO_GPU);
}

/* This says whether each panel's frames from the fibre would find a reader. */
bool served_has_listener(struct served_card *card);

/* A program is a reader from when it claims a channel or adds GPU buffers, until it gives them up or dies. */
bool served_has_reader(const struct served_card *card);

/* The mapped registers are memory, which served/registers.c keeps in step with the model. */
void served_reset_registers(struct served_card *card);
void served_take_stores(struct served_card *card);
void served_show_registers(struct served_card *card);
/* Misuse is logged by the register's name, unless it is the driver's own. */
void served_write_register(struct served_card *card, uint32_t offset, uint32_t value, bool by_driver);
void served_complain(struct served_card *card, const char *message);

/* These calls return what the driver does, which is a negative errno for a refusal. */
long served_read(struct served_card *card, uint32_t handle, struct datadev_read *records, size_t bytes);
long served_write(struct served_card *card, const struct datadev_write *record, size_t bytes);
long served_ioctl(struct served_card *card, uint32_t handle, uint32_t call, void *argument);
short served_poll(struct served_card *card, uint32_t handle, short events);
long served_gpu_ioctl(struct served_card *card, uint32_t call, void *argument);

/* NVIDIA's driver has the buffers of a dead process removed. */
void served_reap_gpu(struct served_card *card);
