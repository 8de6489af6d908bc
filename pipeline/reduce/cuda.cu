/* Launches a codec's kernels. */
#include "pipeline/calibrate/inputs.cuh"
#include "pipeline/reduce/kernels.cuh"

namespace
{

CodecKernels kernels_of(enum codec codec)
{
    /* In the order of enum codec. */
    static CodecKernels (*const table[])() = {raw_kernels,      calib_kernels, pack_kernels,
                                              lc_kernels,       pfpl_kernels,  sz3_kernels,
                                              lossless_kernels, pack_kernels,  pack_kernels};
    static_assert(sizeof table / sizeof *table == CODEC_FIRST_PLUG_IN);
    return table[codec]();
}

uint64_t plan_scratch(reduce_job *job, const device *, uint64_t streams)
{
    job->scratch_stride = job->codec == CODEC_ROIBIN
                              ? roibin_scratch_bytes(*job)
                              : chunk_scratch_bytes(*job, kernels_of(job->codec).slot_bytes);
    return streams * job->scratch_stride;
}

enum status encode(device *device, device_queue *queue, const reduce_job *job, struct error *error)
{
    if (job->codec == CODEC_ROIBIN) {
        TRY(roibin_split(queue, *job, error));
        const reduce_job rest = roibin_rest(*job);
        return encode(device, queue, &rest, error);
    }
    if (job->codec == CODEC_DITHER)
        return dither_encode(queue, *job, error);
    const CodecKernels kernels = kernels_of(job->codec);
    const FrameGrid grid = frame_grid(job->frames);
    return cuda_launch("encode", job->frames.input_is_float ? kernels.from_floats : kernels.from_words,
                       grid.blocks, THREADS, 0, queue, error, *job, grid.events_per_block);
}

enum status assemble(device_queue *queue, const reduce_job *job, struct error *error)
{
    if (codec_plug_ins[job->codec])
        return STATUS_OK; /* plug_ins_encode() has done it */
    if (job->codec == CODEC_ROIBIN) {
        const reduce_job rest = roibin_rest(*job);
        return assemble(queue, &rest, error);
    }
    const CodecKernels kernels = kernels_of(job->codec);
    return cuda_launch(
        "assemble", kernels.assemble, job->frames.events * job->frames.panels, kernels.assemble_threads,
        (job->frames.chunks + 1) * sizeof(uint32_t) * (job->codec != CODEC_SZ3), queue, error, *job);
}

} // namespace

const reduce_ops cuda_reduce_ops = {plan_scratch, encode, assemble};
