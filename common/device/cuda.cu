#include "common/device/cuda.cuh"

#include <atomic>
#include <cstdio>
#include <mutex>

enum status cuda_check(cudaError_t result, const char *what, struct error *error)
{
    if (result == cudaSuccess)
        return STATUS_OK;
    cudaGetLastError(); /* or the next launch would report it again */
    return FAIL(error, STATUS_HOST, "CUDA: %s: %s", what, cudaGetErrorString(result));
}

namespace
{

cudaStream_t stream_of(device_queue *queue)
{
    return reinterpret_cast<cudaStream_t>(queue);
}

cudaEvent_t event_of(device_mark *mark)
{
    return reinterpret_cast<cudaEvent_t>(mark);
}

enum status enter(const device *device, struct error *error)
{
    return cuda_check(cudaSetDevice(device->ordinal), "choosing the device", error);
}

enum status finish(device_queue *queue, struct error *error)
{
    return cuda_check(queue ? cudaStreamSynchronize(stream_of(queue)) : cudaDeviceSynchronize(), "waiting",
                      error);
}

cudaError_t allocate_zeroed(size_t bytes, void **memory)
{
    cudaError_t result = cudaMalloc(memory, bytes);
    result = result ? result : cudaMemset(*memory, 0, bytes);
    return result ? result : cudaDeviceSynchronize();
}

cudaError_t create_stream(bool urgent, void **stream)
{
    int least, greatest;
    cudaError_t result = cudaDeviceGetStreamPriorityRange(&least, &greatest);
    return result ? result
                  : cudaStreamCreateWithPriority(reinterpret_cast<cudaStream_t *>(stream),
                                                 cudaStreamNonBlocking, urgent ? greatest : least);
}

enum status acquire(resource kind, size_t bytes, void **handle, struct error *error)
{
    char what[80];
    snprintf(what, sizeof what, "%s %zu bytes of memory", kind == RESOURCE_MEMORY ? "allocating" : "pinning",
             bytes);
    switch (kind) {
    case RESOURCE_MEMORY:
        return cuda_check(allocate_zeroed(bytes, handle), what, error);
    case RESOURCE_HOST_MEMORY:
        return cuda_check(cudaHostAlloc(handle, bytes, cudaHostAllocMapped), what, error);
    case RESOURCE_SHARED:
        return cuda_check(cudaHostRegister(*handle, bytes, cudaHostRegisterDefault), what, error);
    case RESOURCE_MARK:
        return cuda_check(
            cudaEventCreateWithFlags(reinterpret_cast<cudaEvent_t *>(handle), cudaEventDisableTiming),
            "creating an event", error);
    default:
        return cuda_check(create_stream(kind == RESOURCE_URGENT_QUEUE, handle), "creating a stream", error);
    }
}

void release(resource kind, size_t, void *handle)
{
    switch (kind) {
    case RESOURCE_MEMORY:
        cudaFree(handle);
        break;
    case RESOURCE_HOST_MEMORY:
        cudaFreeHost(handle);
        break;
    case RESOURCE_SHARED:
        cudaHostUnregister(handle);
        break;
    case RESOURCE_MARK:
        cudaEventDestroy(static_cast<cudaEvent_t>(handle));
        break;
    default:
        cudaStreamDestroy(static_cast<cudaStream_t>(handle));
    }
}

enum status copy(device_queue *queue, const struct device_copy *copy, struct error *error)
{
    cudaError_t result =
        copy->rows == 1
            ? cudaMemcpyAsync(copy->to, copy->from, copy->width, cudaMemcpyDefault, stream_of(queue))
            : cudaMemcpy2DAsync(copy->to, copy->to_stride, copy->from, copy->from_stride, copy->width,
                                copy->rows, cudaMemcpyDefault, stream_of(queue));
    return cuda_check(result, "copying", error);
}

enum status set_mark(device_queue *queue, device_mark *mark, struct error *error)
{
    return cuda_check(cudaEventRecord(event_of(mark), stream_of(queue)), "recording an event", error);
}

enum status await_mark(device_queue *queue, device_mark *mark, struct error *error)
{
    return cuda_check(cudaStreamWaitEvent(stream_of(queue), event_of(mark)), "awaiting an event", error);
}

enum status test_mark(device_mark *mark, bool *reached, struct error *error)
{
    cudaError_t result = cudaEventQuery(event_of(mark));
    *reached = result == cudaSuccess;
    return result == cudaErrorNotReady ? STATUS_OK : cuda_check(result, "queued work", error);
}

struct Launch {
    const char *name;
    const void *kernel;
    unsigned threads;
    size_t shared_bytes;
} launches[KERNELS_MAX];
std::mutex launches_lock; /* the library's handles may launch from several threads */

size_t list_kernels(kernel_usage usages[KERNELS_MAX])
{
    std::lock_guard<std::mutex> guard(launches_lock);
    size_t count = 0;
    for (const Launch &launch : launches) {
        cudaFuncAttributes attributes;
        int device, blocks, most_threads;
        if (!launch.kernel || cudaFuncGetAttributes(&attributes, launch.kernel) || cudaGetDevice(&device) ||
            cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, launch.kernel, launch.threads,
                                                          launch.shared_bytes) ||
            cudaDeviceGetAttribute(&most_threads, cudaDevAttrMaxThreadsPerMultiProcessor, device))
            break;
        usages[count++] = {launch.name, static_cast<unsigned>(attributes.numRegs),
                           static_cast<unsigned>(attributes.localSizeBytes),
                           static_cast<unsigned>(attributes.sharedSizeBytes + launch.shared_bytes),
                           static_cast<double>(blocks) * launch.threads / most_threads};
    }
    return count;
}

std::atomic<bool> has_started;

const device_ops ops = {.enter = enter,
                        .acquire = acquire,
                        .release = release,
                        .copy = copy,
                        .set_mark = set_mark,
                        .await_mark = await_mark,
                        .test_mark = test_mark,
                        .finish = finish,
                        .list_kernels = list_kernels};

} // namespace

void cuda_note_kernel(const char *name, const void *kernel, unsigned threads, size_t shared_bytes)
{
    std::lock_guard<std::mutex> guard(launches_lock);
    for (Launch &launch : launches) {
        if (!launch.kernel || launch.kernel == kernel) {
            launch = {name, kernel, threads, shared_bytes};
            return;
        }
    }
}

enum status cuda_device_open(device *device, host_place place, bool *absent, struct error *error)
{
    int count = 0, driver = 0;
    cudaError_t result = cudaGetDeviceCount(&count);
    cudaDriverGetVersion(&driver);
    *absent = result == cudaErrorNoDevice || !driver;
    if (*absent)
        return FAIL(error, STATUS_HOST, "no CUDA device: %s",
                    driver ? "none is visible" : "no NVIDIA driver");
    TRY(cuda_check(result, "counting devices", error));
    if (device->ordinal >= count)
        return FAIL(error, STATUS_BAD_INPUT, "--gpu %d: this host has devices 0 to %d", device->ordinal,
                    count - 1);
    device->ordinal = (device->ordinal + static_cast<int>(place.rank)) % count;

    cudaDeviceProp properties;
    size_t free_bytes, all_bytes;
    TRY(enter(device, error));
    TRY(cuda_check(cudaGetDeviceProperties(&properties, device->ordinal), "reading its properties", error));
    if (properties.major < 8)
        return FAIL(error, STATUS_HOST, "%s has compute capability %d.%d; the cuda back end needs 8.0",
                    properties.name, properties.major, properties.minor);
    TRY(cuda_check(cudaMemGetInfo(&free_bytes, &all_bytes), "reading its free memory", error));
    snprintf(device->name, sizeof device->name, "%s", properties.name);
    device->free_memory = free_bytes / ((place.ranks + count - 1) / count);
    device->kind = BACKEND_CUDA;
    device->ops = &ops;
    device->has_started_cuda = !has_started.exchange(true);
    return STATUS_OK;
}

void cuda_device_reset(void)
{
    cudaDeviceReset();
    has_started = false;
}
