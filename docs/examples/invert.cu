/* Takes frames into GPU memory, inverts their pixel words there, and writes the result to standard output.
 *
 *   nvcc invert.cu $(pkg-config --cflags --libs beamrig) -o invert
 *   beamrig emulate --events 10 --to fibre:det &  ./invert fibre:det > inverted.u16
 *   ./invert /dev/datadev_0 400000 > inverted.u16 */
#include <cstdio>
#include <cstdlib>
#include <vector>

#include <beamrig.h>

__global__ void invert(uint16_t *words, uint32_t count)
{
    const uint32_t i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count)
        words[i] = ~words[i];
}

/* The copy also waits for the kernel, which must be over before the buffer goes back. */
static cudaError_t process(const beamrig_frame &frame)
{
    std::vector<uint16_t> result(frame.body_bytes / sizeof(uint16_t));
    invert<<<(result.size() + 255) / 256, 256>>>(static_cast<uint16_t *>(frame.body), result.size());
    cudaError_t error = cudaGetLastError();
    if (!error)
        error =
            cudaMemcpy(result.data(), frame.body, result.size() * sizeof(uint16_t), cudaMemcpyDeviceToHost);
    if (!error)
        fwrite(result.data(), sizeof(uint16_t), result.size(), stdout);
    return error;
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        fputs("usage: invert fibre:NAME, or invert /dev/datadev_N FRAME_BYTES\n", stderr);
        return BEAMRIG_BAD_INPUT;
    }
    beamrig_settings settings = {.size = sizeof settings, .memory = BEAMRIG_GPU_MEMORY, .source = argv[1]};
    beamrig_frame frame = {.size = sizeof frame};
    beamrig_card *card;
    cudaError_t error = cudaSuccess;
    beamrig_status status = beamrig_open(&settings, &card);
    if (!status)
        status = beamrig_allocate(card, 8, argc > 2 ? atol(argv[2]) : 0);
    if (!status)
        status = beamrig_post(card, BEAMRIG_ALL_BUFFERS);
    if (!status)
        status = beamrig_start(card);
    while (!status && frame.service != BEAMRIG_UNCONFIGURE && !(status = beamrig_wait(card, 30000, &frame))) {
        if (frame.service == BEAMRIG_L1_ACCEPT && !frame.flags && (error = process(frame)))
            break;
        status = beamrig_give_back(card, &frame);
    }
    if (status || error)
        fprintf(stderr, "invert: %s\n", error ? cudaGetErrorString(error) : beamrig_last_error());
    beamrig_close(card);
    return error ? BEAMRIG_HOST_FAILURE : status;
}
