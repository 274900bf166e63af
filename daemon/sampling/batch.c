#include "sampling/batch.h"

#include <string.h>

#define SAMPLE_SIZE_MAX \
    (sizeof(struct stored_sample) + (CHAIN_ENTRIES_MAX + 2) * sizeof(uint64_t) + STORED_WAIT_SIZE)

/* Each frame may refer to a mapping and an address. */
#define REFS_PER_SAMPLE_MAX (2 * CHAIN_ENTRIES_MAX)
#define REFS_MAX 6144
#define REF_SLOTS 8192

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
    for (const struct context_ref *ref = batch->refs; ref < batch->refs + batch->ref_count; ref++) {
        if (ref->kind == REF_MAPPING)
            mapped_file_unref(ref->mapping.file);
        else if (ref->kind == REF_RUNTIME_FUNCTION || ref->kind == REF_RUNTIME_REFUSAL)
            runtime_function_unref(ref->function);
    }
    free(batch->refs);
    free(batch->chunks);
    free(batch);
}

size_t batch_size(const struct batch *batch)
{
    return sizeof(*batch) + batch->chunks_size + batch->ref_count * sizeof(struct context_ref);
}

struct batch_builder {
    uint32_t cpu;
    struct chunk_encoder *encoder;
    struct buffer chunks;
    uint64_t failures_reported;

    uint8_t *records;
    size_t size, full_size;
    uint64_t first_ns, last_ns;
    bool out_of_order; /* a sample has waited */
    struct sample_counts counts;

    struct context_ref *refs;
    uint64_t *ref_keys;
    size_t ref_count;
    uint16_t ref_slots[REF_SLOTS]; /* index + 1, or 0 */
};

struct batch_builder *batch_builder_new(uint32_t cpu, int level, size_t batch_size)
{
    struct batch_builder *builder = xnew(struct batch_builder);

    builder->cpu = cpu;
    builder->full_size = MIN(batch_size, CHUNK_RAW_MAX - SAMPLE_SIZE_MAX);
    builder->encoder = chunk_encoder_new(level);
    builder->records = xmalloc(CHUNK_RAW_MAX);
    builder->refs = xmalloc(REFS_MAX * sizeof(*builder->refs));
    builder->ref_keys = xmalloc(REFS_MAX * sizeof(*builder->ref_keys));
    buffer_reserve(&builder->chunks, chunk_encode_bound(CHUNK_RAW_MAX));
    return builder;
}

void batch_builder_free(struct batch_builder *builder)
{
    struct batch *rest = batch_builder_finish(builder);

    if (rest)
        batch_free(rest);
    chunk_encoder_free(builder->encoder);
    buffer_done(&builder->chunks);
    free(builder->records);
    free(builder->refs);
    free(builder->ref_keys);
    free(builder);
}

bool batch_builder_is_full(const struct batch_builder *builder)
{
    return builder->size >= builder->full_size ||
           builder->ref_count + REFS_PER_SAMPLE_MAX > REFS_MAX;
}

struct stored_sample *batch_builder_next_sample(struct batch_builder *builder)
{
    return (struct stored_sample *)(builder->records + builder->size);
}

void batch_builder_commit(struct batch_builder *builder)
{
    const struct stored_sample *sample = batch_builder_next_sample(builder);

    builder->out_of_order |= sample->time_ns < builder->last_ns;
    builder->first_ns = builder->size ? MIN(builder->first_ns, sample->time_ns) : sample->time_ns;
    builder->last_ns = MAX(builder->last_ns, sample->time_ns);
    builder->size += sample->header.size;
    builder->counts.samples++;
}

struct sample_counts *batch_builder_counts(struct batch_builder *builder)
{
    return &builder->counts;
}

struct context_ref *batch_builder_add_ref(struct batch_builder *builder, enum context_ref_kind kind,
                                          uint64_t image, uint64_t identity, uint64_t time_ns,
                                          bool *ret_new)
{
    uint64_t key = hash_pair(image << 4 | kind, identity);
    size_t at = key % REF_SLOTS;
    struct context_ref *ref;

    while (builder->ref_slots[at] && builder->ref_keys[builder->ref_slots[at] - 1] != key)
        at = (at + 1) % REF_SLOTS;
    *ret_new = !builder->ref_slots[at];
    if (*ret_new) {
        builder->ref_keys[builder->ref_count] = key;
        builder->refs[builder->ref_count] =
            (struct context_ref){.kind = kind, .image = image, .first_ns = time_ns};
        builder->ref_slots[at] = (uint16_t)++builder->ref_count;
    }
    ref = &builder->refs[builder->ref_slots[at] - 1];
    ref->first_ns = MIN(ref->first_ns, time_ns);
    ref->last_ns = MAX(ref->last_ns, time_ns);
    return ref;
}

static int compare_samples(const void *left, const void *right)
{
    const struct stored_sample *a = *(void *const *)left, *b = *(void *const *)right;

    return a->time_ns != b->time_ns ? COMPARE(a->time_ns, b->time_ns) : COMPARE(a, b);
}

/* perf is many times slower on samples that are out of order. */
static void sort_by_time(struct batch_builder *builder)
{
    _cleanup_free_ uint8_t *unsorted = xmemdup(builder->records, builder->size);
    _cleanup_(array_done) ARRAY(struct stored_sample *) samples = {0};
    uint8_t *out = builder->records;

    for (size_t at = 0; at < builder->size; at += (*array_last(&samples))->header.size)
        array_push(&samples, (struct stored_sample *)(unsorted + at));
    array_sort(&samples, compare_samples);
    array_for_each (sample, &samples)
        out = mempcpy(out, *sample, (*sample)->header.size);
}

static void compress(struct batch_builder *builder)
{
    uint64_t failures;

    if (builder->out_of_order)
        sort_by_time(builder);
    chunk_encode(builder->encoder, CHUNK_SAMPLES, builder->cpu, builder->records, builder->size,
                 &builder->chunks);
    failures = chunk_encoder_failures(builder->encoder);
    builder->counts.raw_bytes = builder->size;
    builder->counts.compression_failures = failures - builder->failures_reported;
    builder->failures_reported = failures;
}

static void reset(struct batch_builder *builder)
{
    builder->size = builder->chunks.size = builder->ref_count = 0;
    builder->last_ns = 0;
    builder->out_of_order = false;
    builder->counts = (struct sample_counts){0};
    memset(builder->ref_slots, 0, sizeof(builder->ref_slots));
}

struct batch *batch_builder_finish(struct batch_builder *builder)
{
    struct batch *batch;

    if (!builder->size)
        return NULL;
    compress(builder);
    batch = xnew(struct batch);
    *batch = (struct batch){
        .cpu = builder->cpu,
        .first_ns = builder->first_ns,
        .last_ns = builder->last_ns,
        .counts = builder->counts,
        .chunks = xmemdup(builder->chunks.data, builder->chunks.size),
        .chunks_size = builder->chunks.size,
        .refs = xmemdup(builder->refs, builder->ref_count * sizeof(struct context_ref)),
        .ref_count = builder->ref_count,
    };
    reset(builder);
    return batch;
}
