#include "sampling/batch.h"

#include "base/thread.h"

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
    for (size_t i = 0; i < batch->ref_count; i++) {
        const struct context_ref *ref = &batch->refs[i];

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

/* It takes more memory than the rest of a builder, and is in use a thousandth of the time. */
struct compressor {
    atomic_uint references;
    pthread_mutex_t lock;
    struct chunk_encoder *encoder;
    struct buffer chunks;
};

static struct compressor *compressor_new(int level)
{
    struct compressor *compressor = xnew(struct compressor);

    compressor->references = 1;
    pthread_mutex_init(&compressor->lock, NULL);
    compressor->encoder = chunk_encoder_new(level);
    return compressor;
}

static void compressor_unref(struct compressor *compressor)
{
    if (--compressor->references)
        return;
    chunk_encoder_free(compressor->encoder);
    buffer_done(&compressor->chunks);
    free(compressor);
}

struct batch_builder {
    uint32_t cpu;
    struct compressor *compressor;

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
    builder->compressor = compressor_new(level);
    builder->records = xmalloc(CHUNK_RAW_MAX);
    builder->refs = xmalloc(REFS_MAX * sizeof(*builder->refs));
    builder->ref_keys = xmalloc(REFS_MAX * sizeof(*builder->ref_keys));
    return builder;
}

void batch_builder_share_compressor(struct batch_builder *builder, struct batch_builder *other)
{
    other->compressor->references++;
    compressor_unref(builder->compressor);
    builder->compressor = other->compressor;
}

void batch_builder_free(struct batch_builder *builder)
{
    struct batch *rest = batch_builder_finish(builder);

    if (rest)
        batch_free(rest);
    compressor_unref(builder->compressor);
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

static void compress(const struct batch_builder *builder, struct batch *batch)
{
    struct compressor *compressor = builder->compressor;
    SCOPED_LOCK(&compressor->lock);
    uint64_t failures = chunk_encoder_failures(compressor->encoder);

    compressor->chunks.size = 0;
    buffer_reserve(&compressor->chunks, chunk_encode_bound(CHUNK_RAW_MAX));
    chunk_encode(compressor->encoder, CHUNK_SAMPLES, builder->cpu, builder->records, builder->size,
                 &compressor->chunks);
    batch->chunks = xmemdup(compressor->chunks.data, compressor->chunks.size);
    batch->chunks_size = compressor->chunks.size;
    batch->counts.raw_bytes = builder->size;
    batch->counts.compression_failures = chunk_encoder_failures(compressor->encoder) - failures;
}

static void reset(struct batch_builder *builder)
{
    builder->size = builder->ref_count = 0;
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
    if (builder->out_of_order)
        sort_by_time(builder);
    batch = xnew(struct batch);
    *batch = (struct batch){
        .cpu = builder->cpu,
        .first_ns = builder->first_ns,
        .last_ns = builder->last_ns,
        .counts = builder->counts,
        .refs = xreallocarray(builder->refs, MAX(builder->ref_count, 1), sizeof(*batch->refs)),
        .ref_count = builder->ref_count,
    };
    builder->refs = xmalloc(REFS_MAX * sizeof(*builder->refs));
    compress(builder, batch);
    reset(builder);
    return batch;
}
