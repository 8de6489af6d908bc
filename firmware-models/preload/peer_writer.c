#include "firmware-models/preload/peer_writer.h"

#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/util.h"

enum {
    CUDA_POINTER_CONTEXT = 1,
    CUDA_STREAM_NON_BLOCKING = 1,
};

/* Of the driver that the program has loaded, if it has. All return 0 for success. */
static struct {
    int (*get_attribute)(void *value, int attribute, uint64_t address);
    int (*push_context)(void *context);
    int (*pop_context)(void **context);
    int (*create_stream)(void **stream, unsigned flags);
    int (*destroy_stream)(void *stream);
    int (*allocate)(void **memory, size_t bytes, unsigned flags);
    int (*free)(void *memory);
    int (*copy)(uint64_t to, const void *from, size_t bytes, void *stream);
    int (*finish)(void *stream);
} cuda;

static void *context_of(uint64_t address)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), *context = NULL;
    if (!library)
        return NULL;
    cuda.get_attribute = dlsym(library, "cuPointerGetAttribute");
    cuda.push_context = dlsym(library, "cuCtxPushCurrent_v2");
    cuda.pop_context = dlsym(library, "cuCtxPopCurrent_v2");
    cuda.create_stream = dlsym(library, "cuStreamCreate");
    cuda.destroy_stream = dlsym(library, "cuStreamDestroy_v2");
    cuda.allocate = dlsym(library, "cuMemHostAlloc");
    cuda.free = dlsym(library, "cuMemFreeHost");
    cuda.copy = dlsym(library, "cuMemcpyHtoDAsync_v2");
    cuda.finish = dlsym(library, "cuStreamSynchronize");
    return cuda.get_attribute(&context, CUDA_POINTER_CONTEXT, address) ? NULL : context;
}

static uint8_t *pointer_to(uint64_t address)
{
    return (uint8_t *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
}

static bool is_mapped(const struct datadev_gpu_buffer *buffer)
{
    uint64_t within = buffer->address % (uint64_t)getpagesize();
    return !msync(pointer_to(buffer->address - within), within + buffer->bytes, MS_ASYNC);
}

/* This writes the payload from byte `first` on. At the end of a frame the header follows, in one piece. */
static bool write_piece(const struct peer_writer *writer, const struct card_dma *dma, uint32_t first,
                        const uint8_t *piece, bool is_last)
{
    const uint64_t address = dma->address + writer->card->state->model.type.bus_width + first;
    const uint32_t bytes = dma->header.bytes - first;
    if (!writer->context) {
        /* Follows the program's last read. The free list orders the two as well, but through two mappings
         * of one page, which TSan cannot follow. */
        __atomic_load_n(&((struct dma_header *)pointer_to(dma->address))->bytes, __ATOMIC_ACQUIRE);
        memcpy(pointer_to(address), piece, bytes);
        if (is_last)
            __atomic_store_n((uint64_t *)pointer_to(dma->address), load_u64(&dma->header), __ATOMIC_RELEASE);
        return true;
    }
    uint8_t *staged = (uint8_t *)writer->staging + sizeof dma->header;
    memcpy(writer->staging, &dma->header, sizeof dma->header);
    memcpy(staged, piece, bytes);
    return !(bytes && cuda.copy(address, staged, bytes, writer->stream)) &&
           !(is_last && cuda.copy(dma->address, writer->staging, sizeof dma->header, writer->stream)) &&
           !cuda.finish(writer->stream);
}

/* A piece is a whole frame, unless it was sent from several of the driver's buffers. */
static bool move_piece(const struct peer_writer *writer)
{
    struct served_card *card = writer->card;
    struct served_state *state = card->state;
    const struct served_buffer *piece = &state->buffers[state->inbound.first];
    struct card_dma *dma = &state->gpu.dma;
    const uint32_t first = state->gpu.is_in_frame ? dma->header.bytes : 0;
    if (!state->inbound.count || !served_routes_to_gpu(card))
        return false;
    if (state->gpu.is_in_frame)
        card_model_continue(&state->model, piece->bytes, dma);
    else if (card_model_receive(&state->model, &(struct card_frame){.bytes = piece->bytes}, dma))
        dma->header.status &= DMA_OVERFLOW;
    else
        return false;
    state->pulse_taken = max_u64(state->pulse_taken, piece->pulse_id);
    state->gpu.is_in_frame = piece->flags & DATADEV_CONTINUES;
    if (dma->header.bytes)
        dma->header.status |= piece->error | dma_user_bytes(piece->flags);
    if (state->held_complaint.message[0])
        served_complain(card, state->held_complaint.message);
    state->held_complaint.message[0] = '\0';
    if (!dma->address || dma->address != state->gpu.addresses[dma->buffer])
        served_complain(card, "a frame is lost: its WriteAddress is not that of the buffer that was added");
    else if (!write_piece(writer, dma, first, served_buffer(card, state->inbound.first),
                          !state->gpu.is_in_frame))
        served_complain(card, "a frame is lost: CUDA cannot copy to its buffer");
    served_recycle(card, served_pop(card, &state->inbound));
    return true;
}

static void *write_frames(void *argument)
{
    const struct peer_writer *writer = argument;
    if (writer->context)
        cuda.push_context(writer->context);
    for (bool ours = true; ours;) {
        served_card_lock(writer->card);
        ours = writer->card->state->gpu.process == writer->process;
        bool moved = ours && move_piece(writer);
        served_card_unlock(writer->card);
        if (!moved)
            clock_nap();
    }
    return NULL;
}

static void free_cuda(struct peer_writer *writer)
{
    if (writer->context && !cuda.push_context(writer->context)) {
        if (writer->stream)
            cuda.destroy_stream(writer->stream);
        cuda.free(writer->staging);
        cuda.pop_context(&writer->context);
    }
    *writer = (struct peer_writer){0};
}

/* The thread ends by itself once the buffers are no longer this process's. */
static void retire(struct peer_writer *writer)
{
    if (writer->process == getpid()) {
        pthread_join(writer->thread, NULL);
        free_cuda(writer);
    }
    *writer = (struct peer_writer){0};
}

static bool start(struct peer_writer *writer, struct served_card *card, void *context)
{
    *writer = (struct peer_writer){.card = card, .process = getpid(), .context = context};
    bool ready = !context;
    if (context && !cuda.push_context(context)) {
        ready = !cuda.create_stream(&writer->stream, CUDA_STREAM_NON_BLOCKING) &&
                !cuda.allocate(&writer->staging,
                               sizeof(struct dma_header) + max_u64(card->state->settings.buffer_bytes,
                                                                   card->state->settings.frame_bytes),
                               0);
        cuda.pop_context(&context);
    }
    /* Signals are the program's. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    ready = ready && !pthread_create(&writer->thread, NULL, write_frames, writer);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!ready)
        free_cuda(writer);
    return ready;
}

long peer_writer_add(struct peer_writer *writer, struct served_card *card, struct datadev_gpu_buffer *buffer)
{
    void *context = buffer ? context_of(buffer->address) : NULL;
    served_card_lock(card);
    bool first = card->state->gpu.process != getpid();
    served_card_unlock(card);
    if (first)
        retire(writer);
    if (buffer && ((!context && !is_mapped(buffer)) || (!first && context != writer->context)))
        return -EPERM;

    served_card_lock(card);
    long result = served_gpu_ioctl(card, DATADEV_GPU_ADD, buffer);
    if (!result && first && !start(writer, card, context)) {
        served_gpu_ioctl(card, DATADEV_GPU_REMOVE_ALL, NULL);
        result = -ENOMEM;
    }
    served_card_unlock(card);
    return result;
}

long peer_writer_remove(struct peer_writer *writer, struct served_card *card)
{
    served_card_lock(card);
    long result = served_gpu_ioctl(card, DATADEV_GPU_REMOVE_ALL, NULL);
    served_card_unlock(card);
    if (!result)
        retire(writer);
    return result;
}
