#include "sampling/batch_builder.h"

#include <string.h>

#define SAMPLE_SIZE_MAX (sizeof(struct stored_sample) + (CHAIN_ENTRIES_MAX + 2) * sizeof(uint64_t))

/* Each frame may touch a mapping and an address. */
#define TOUCHES_PER_SAMPLE_MAX (2 * CHAIN_ENTRIES_MAX)
#define TOUCHES_MAX 6144
#define TOUCH_SLOTS 8192

struct builder {
    uint32_t cpu;
    struct chunk_encoder *encoder;
    struct buffer chunks;
    uint64_t failures_reported;

    uint8_t *records;
    size_t size, full_size;
    uint64_t first_ns, last_ns;
    bool out_of_order; /* a sample has waited */
    struct sample_counts counts;

    struct touch *touches;
    uint64_t *touch_keys;
    size_t touch_count;
    uint16_t touch_slots[TOUCH_SLOTS]; /* index + 1, or 0 */
};

struct builder *builder_new(uint32_t cpu, int level, size_t batch_size)
{
    struct builder *builder = xnew(struct builder);

    builder->cpu = cpu;
    builder->full_size = MIN(batch_size, CHUNK_RAW_MAX - SAMPLE_SIZE_MAX);
    builder->encoder = chunk_encoder_new(level);
    builder->records = xmalloc(CHUNK_RAW_MAX);
    builder->touches = xmalloc(TOUCHES_MAX * sizeof(*builder->touches));
    builder->touch_keys = xmalloc(TOUCHES_MAX * sizeof(*builder->touch_keys));
    buffer_reserve(&builder->chunks, chunk_encode_bound(CHUNK_RAW_MAX));
    return builder;
}

void builder_free(struct builder *builder)
{
    struct batch *rest = builder_finish(builder);

    if (rest)
        batch_free(rest);
    chunk_encoder_free(builder->encoder);
    buffer_done(&builder->chunks);
    free(builder->records);
    free(builder->touches);
    free(builder->touch_keys);
    free(builder);
}

bool builder_is_full(const struct builder *builder)
{
    return builder->size >= builder->full_size ||
           builder->touch_count + TOUCHES_PER_SAMPLE_MAX > TOUCHES_MAX;
}

struct stored_sample *builder_room(struct builder *builder)
{
    return (struct stored_sample *)(builder->records + builder->size);
}

void builder_commit(struct builder *builder)
{
    const struct stored_sample *sample = builder_room(builder);

    builder->out_of_order |= sample->time_ns < builder->last_ns;
    builder->first_ns = builder->size ? MIN(builder->first_ns, sample->time_ns) : sample->time_ns;
    builder->last_ns = MAX(builder->last_ns, sample->time_ns);
    builder->size += sample->header.size;
    builder->counts.samples++;
}

struct sample_counts *builder_counts(struct builder *builder)
{
    return &builder->counts;
}

struct touch *builder_touch(struct builder *builder, enum touch_kind kind, uint64_t image,
                            uint64_t identity, uint64_t time_ns, bool *ret_new)
{
    uint64_t key = hash_pair(image << 3 | kind, identity);
    size_t at = key % TOUCH_SLOTS;
    struct touch *touch;

    while (builder->touch_slots[at] && builder->touch_keys[builder->touch_slots[at] - 1] != key)
        at = (at + 1) % TOUCH_SLOTS;
    *ret_new = !builder->touch_slots[at];
    if (*ret_new) {
        builder->touch_keys[builder->touch_count] = key;
        builder->touches[builder->touch_count] =
            (struct touch){.kind = kind, .image = image, .first_ns = time_ns};
        builder->touch_slots[at] = (uint16_t)++builder->touch_count;
    }
    touch = &builder->touches[builder->touch_slots[at] - 1];
    touch->first_ns = MIN(touch->first_ns, time_ns);
    touch->last_ns = MAX(touch->last_ns, time_ns);
    return touch;
}

static int compare_samples(const void *left, const void *right)
{
    const struct stored_sample *a = *(void *const *)left, *b = *(void *const *)right;

    return a->time_ns != b->time_ns ? COMPARE(a->time_ns, b->time_ns) : COMPARE(a, b);
}

/* perf is many times slower on samples that are out of order. */
static void sort_by_time(struct builder *builder)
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

static void compress(struct builder *builder)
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

static void reset(struct builder *builder)
{
    builder->size = builder->chunks.size = builder->touch_count = 0;
    builder->last_ns = 0;
    builder->out_of_order = false;
    builder->counts = (struct sample_counts){0};
    memset(builder->touch_slots, 0, sizeof(builder->touch_slots));
}

struct batch *builder_finish(struct builder *builder)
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
        .touches = xmemdup(builder->touches, builder->touch_count * sizeof(struct touch)),
        .touch_count = builder->touch_count,
    };
    reset(builder);
    return batch;
}
