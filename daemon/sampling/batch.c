#include "sampling/batch.h"

void sample_counts_add(struct sample_counts *sum, const struct sample_counts *more)
{
    sum->samples += more->samples;
    sum->raw_bytes += more->raw_bytes;
    sum->compression_failures += more->compression_failures;
    for (size_t i = 0; i < UNWIND_END_COUNT; i++)
        sum->stacks_by_end[i] += more->stacks_by_end[i];
}

void batch_free(struct batch *batch)
{
    for (size_t i = 0; i < batch->touch_count; i++)
        if (batch->touches[i].kind == TOUCH_MAPPING)
            mapped_file_unref(batch->touches[i].mapping.file);
    free(batch->touches);
    free(batch->chunks);
    free(batch);
}

size_t batch_size(const struct batch *batch)
{
    return sizeof(*batch) + batch->chunks_size + batch->touch_count * sizeof(struct touch);
}
