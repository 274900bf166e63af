#include "archive/block.h"

#include "base/clock.h"
#include "base/error.h"
#include "perfdata/chunk.h"

/*
 * A block is full at any of these. Larger ones would share more stacks, but take more memory to
 * write, and longer to read for a short window. A reader allows twice as much.
 */
#define FULL_SAMPLES (1U << 18)
#define FULL_NODES (TREE_NODES_MAX / 2)
#define FULL_RUNS (1U << 16)
#define FULL_BYTES (4 * MiB)

/* What every sample that is taken apart begins with, after its header. */
#define KNOWN_START (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME)
#define BEFORE_CHAIN                                                               \
    (PERF_SAMPLE_ADDR | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU | \
     PERF_SAMPLE_PERIOD)

struct sample_start {
    struct perf_event_header header;
    uint64_t id, ip, task, time;
};

/* A thread is coded as its place among this many recent ones, as new, or else by its number. */
#define RECENT_THREADS 16

#define PREFETCH_DISTANCE ((size_t)8)

struct sample_layout sample_layout_of(const struct perf_event_attr *attr)
{
    bool is_clock = attr->type == PERF_TYPE_SOFTWARE && (attr->config == PERF_COUNT_SW_CPU_CLOCK ||
                                                         attr->config == PERF_COUNT_SW_TASK_CLOCK);
    struct sample_layout layout = {
        .front_words = (uint32_t)__builtin_popcountll(attr->sample_type & BEFORE_CHAIN),
        .is_known = (attr->sample_type & (KNOWN_START | PERF_SAMPLE_READ)) == KNOWN_START,
        .has_chain = attr->sample_type & PERF_SAMPLE_CALLCHAIN,
    };

    if (attr->freq && attr->sample_freq)
        layout.tick_ns = NS_PER_SEC / attr->sample_freq;
    else if (is_clock)
        layout.tick_ns = MIN(attr->sample_period, NS_PER_DAY);
    return layout;
}

void block_done(struct block *block)
{
    array_free(&block->runs);
    array_free(&block->chunk_ends);
    buffer_done(&block->others);
    array_free(&block->tasks);
    array_free(&block->times);
    array_free(&block->threads);
    array_free(&block->stacks);
    stack_tree_done(&block->tree);
    for (size_t i = 0; i < BLOCK_FIELDS_MAX; i++)
        array_free(&block->fields[i].values);
    *block = (struct block){.layout = block->layout};
}

static struct sample_stacks sample_stacks_of(const struct block *block)
{
    return (struct sample_stacks){block->threads.items, block->stacks.items, block->times.count,
                                  block->tasks.count};
}

/* The header's field holds how `misc` differs from this, and how many words the sample has. */
static uint16_t usual_misc(const struct tree_frame *leaf)
{
    return leaf->space == FRAME_KERNEL ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER;
}

static uint64_t word_at(const struct block *block, size_t word, size_t sample)
{
    return (uint64_t)field_at(&block->fields[2 + 2 * word], sample) << 32 |
           field_at(&block->fields[1 + 2 * word], sample);
}

static uint8_t *put_words(const struct block *block, size_t sample, size_t first, size_t end,
                          uint8_t *at)
{
    for (size_t i = first; i < end; i++)
        at = mempcpy(at, &(uint64_t){word_at(block, i, sample)}, sizeof(uint64_t));
    return at;
}

/* Of a sample without the words of its chain. */
#define SAMPLE_REST_MAX (sizeof(struct sample_start) + (1 + BLOCK_WORDS_MAX) * sizeof(uint64_t))

bool block_append_sample(const struct block *block, size_t sample, bool with_chain,
                         struct buffer *out)
{
    const struct tree_frame *leaf = stack_tree_leaf(&block->tree, block->stacks.items[sample]);
    uint32_t header = field_at(&block->fields[0], sample);
    size_t front_end = 1 + block->layout.front_words, n_words = header >> 16, start = out->size;
    uint8_t *at = buffer_reserve(out, SAMPLE_REST_MAX) + sizeof(struct sample_start);
    struct sample_start known = {
        .header = {PERF_RECORD_SAMPLE, (uint16_t)header ^ usual_misc(leaf), 0},
        .id = word_at(block, 0, sample),
        .ip = leaf->address,
        .task = block->tasks.items[block->threads.items[sample]],
        .time = block->times.items[sample],
    };

    if (n_words < front_end || n_words > block->n_fields / 2)
        return false;
    /* Samples are mostly asked for in order. */
    if (sample + 2 * PREFETCH_DISTANCE < block->stacks.count) {
        const uint32_t *stacks = &block->stacks.items[sample];

        prefetch(&block->tree.leaves.items[stacks[2 * PREFETCH_DISTANCE]]);
        prefetch(stack_tree_leaf(&block->tree, stacks[PREFETCH_DISTANCE]));
    }
    at = put_words(block, sample, 1, front_end, at);
    if (block->layout.has_chain)
        at = mempcpy(at, &(uint64_t){0}, sizeof(uint64_t));
    if (block->layout.has_chain && with_chain) {
        size_t chain_at = out->size = (size_t)(at - out->data);
        uint64_t count = stack_tree_append_chain(&block->tree, block->stacks.items[sample], out);

        at = buffer_reserve(out, SAMPLE_REST_MAX);
        memcpy(out->data + chain_at - sizeof(count), &count, sizeof(count));
    }
    out->size = (size_t)(put_words(block, sample, front_end, n_words, at) - out->data);
    known.header.size = (uint16_t)(out->size - start);
    memcpy(out->data + start, &known, sizeof(known));
    return out->size - start <= UINT16_MAX;
}

bool block_append_chunk(const struct block *block, size_t chunk, struct buffer *out)
{
    size_t limit = out->size + CHUNK_RAW_MAX;

    for (size_t i = block_first_run(block, chunk); i < block->chunk_ends.items[chunk]; i++) {
        const struct block_run *run = &block->runs.items[i];

        for (size_t j = 0; j < run->n_samples; j++)
            if (!block_append_sample(block, run->first_sample + j, true, out) || out->size > limit)
                return false;
        if (run->n_bytes)
            buffer_append(out, block->others.data + run->first_byte, run->n_bytes);
        if (out->size > limit)
            return false;
    }
    return true;
}

/* Building. */

void block_builder_done(struct block_builder *builder)
{
    block_done(&builder->block);
    tree_builder_done(&builder->tree);
    map_done(&builder->task_numbers);
}

bool block_builder_is_full(const struct block_builder *builder)
{
    const struct block *block = &builder->block;

    return block->times.count >= FULL_SAMPLES || builder->tree.tree.nodes.count >= FULL_NODES ||
           block->runs.count >= FULL_RUNS || block->others.size >= FULL_BYTES;
}

/* A field that earlier samples lacked is 0 in those. */
static void add_fields(struct block *block, uint32_t header, const uint64_t *words, size_t n_words)
{
    size_t sample = block->times.count;

    block->n_fields = MAX(block->n_fields, 1 + 2 * n_words);
    field_add(&block->fields[0], sample, header);
    for (size_t i = 0; i + 1 < block->n_fields; i++)
        field_add(&block->fields[1 + i], sample,
                  i / 2 < n_words ? (uint32_t)(words[i / 2] >> i % 2 * 32) : 0);
}

/* False if the record does not fit the model. */
static bool add_sample(struct block_builder *builder, const struct raw_record *record)
{
    struct block *block = &builder->block;
    struct cursor rest = cursor_over(record->data, record->size);
    uint64_t words[1 + BLOCK_WORDS_MAX];
    const struct stack_tree *tree = &builder->tree.tree;
    struct sample_start known;
    struct words chain = {0};
    size_t n_words = 0;
    uint32_t node, thread;

    if (record->type != PERF_RECORD_SAMPLE || !block->layout.is_known)
        return false;
    cursor_copy(&rest, &known, sizeof(known));
    words[n_words++] = known.id;
    while (n_words <= block->layout.front_words)
        words[n_words++] = cursor_u64(&rest);
    chain.count = block->layout.has_chain ? cursor_u64(&rest) : 0;
    chain.data = cursor_take_array(&rest, chain.count, sizeof(uint64_t));
    while (rest.left && n_words < ARRAY_SIZE(words))
        words[n_words++] = cursor_u64(&rest);
    if (rest.overrun || rest.left)
        return false;
    if (!map_get_number(&builder->task_numbers, known.task, &thread)) {
        thread = map_put_number(&builder->task_numbers, known.task, (uint32_t)block->tasks.count);
        array_push(&block->tasks, known.task);
    }
    node = tree_builder_add(&builder->tree, known.ip, chain);
    known.header.misc ^= usual_misc(&tree->frames.items[tree->nodes.items[node].frame]);
    add_fields(block, (uint32_t)n_words << 16 | known.header.misc, words, n_words);
    array_push(&block->times, known.time);
    array_push(&block->threads, thread);
    array_push(&block->stacks, node);
    return true;
}

void block_builder_add(struct block_builder *builder, struct cursor records)
{
    struct block *block = &builder->block;
    struct block_run run = {0};

    while (records.left) {
        struct cursor ahead = records;
        struct raw_record record;
        bool is_record = raw_record_next(&ahead, &record) > 0;
        size_t size = is_record ? record.size : records.left;
        const void *bytes = cursor_take(&records, size);

        if (!is_record || !add_sample(builder, &record)) {
            buffer_append(&block->others, bytes, size);
            run.n_bytes += (uint32_t)size;
            continue;
        }
        if (run.n_bytes) {
            array_push(&block->runs, run);
            run = (struct block_run){0};
        }
        run.n_samples++;
    }
    array_push(&block->runs, run);
    array_push(&block->chunk_ends, (uint32_t)block->runs.count);
}

/*
 * Other records. Those that describe two runs of a program differ only in their pid and their time.
 * With these two taken out they are equal, and zstd does the rest.
 */

/* Where a record has them, besides in its trailer. */
static size_t pids_in_body(const struct raw_record *record)
{
    if (record->size < RECORD_HEAD_SIZE + 4 * sizeof(uint32_t) + sizeof(struct stored_trailer))
        return 0;
    if (record->type == PERF_RECORD_FORK)
        return 4;
    return record->type == PERF_RECORD_COMM || record->type == PERF_RECORD_MMAP2 ? 2 : 0;
}

static void xor_at(uint8_t *at, uint64_t value, size_t size)
{
    for (size_t i = 0; i < size; i++)
        at[i] ^= (uint8_t)(value >> i * 8);
}

/* Takes PID and TIME out of the record's BYTES, or puts them back. */
static void toggle(const struct raw_record *record, uint8_t *bytes, uint32_t pid, uint64_t time)
{
    uint8_t *trailer = bytes + record->size - sizeof(struct stored_trailer);
    size_t n_pids = pids_in_body(record);

    xor_at(trailer, (uint64_t)pid << 32 | pid, sizeof(uint64_t));
    xor_at(trailer + offsetof(struct stored_trailer, time_ns), time, sizeof(time));
    for (size_t i = 0; i < n_pids; i++)
        xor_at(bytes + RECORD_HEAD_SIZE + i * sizeof(pid), pid, sizeof(pid));
    if (n_pids == 4)
        xor_at(bytes + RECORD_HEAD_SIZE + n_pids * sizeof(pid), time, sizeof(time));
}

static bool next_with_trailer(struct cursor *records, struct raw_record *ret)
{
    while (raw_record_next(records, ret) > 0)
        if (ret->size >= RECORD_HEAD_SIZE + sizeof(struct stored_trailer))
            return true;
    return false;
}

/* Stored times are whole steps. What is left of any other stays in its record. */
static void write_others(struct block *block, struct buffer *out)
{
    struct column_writer bytes = {.tokens = block->others}, pids = {0}, times = {0};
    struct cursor records = cursor_over(bytes.tokens.data, bytes.tokens.size);
    uint64_t last_pid = 0, last_steps = 0;
    struct stored_trailer trailer;
    struct raw_record record;

    block->others = (struct buffer){0};
    while (next_with_trailer(&records, &record)) {
        memcpy(&trailer, record.data + record.size - sizeof(trailer), sizeof(trailer));
        column_put(&pids, zigzag(trailer.pid - last_pid));
        column_put(&times, zigzag(trailer.time_ns / STORED_TIME_STEP_NS - last_steps));
        last_pid = trailer.pid;
        last_steps = trailer.time_ns / STORED_TIME_STEP_NS;
        toggle(&record, bytes.tokens.data + (record.data - bytes.tokens.data), trailer.pid,
               last_steps * STORED_TIME_STEP_NS);
    }
    column_finish(&bytes, out);
    column_finish(&pids, out);
    column_finish(&times, out);
}

static bool read_others(struct block *block, struct cursor *in, size_t size)
{
    _cleanup_(column_reader_done) struct column_reader bytes = column_open(in);
    _cleanup_(column_reader_done) struct column_reader pids = column_open(in);
    _cleanup_(column_reader_done) struct column_reader times = column_open(in);
    struct buffer *others = &block->others;
    uint64_t pid = 0, steps = 0;
    struct raw_record record;
    struct cursor records;

    if (bytes.tokens.left != size)
        return false;
    others->size = 0;
    buffer_append(others, bytes.tokens.at, size);
    records = cursor_over(others->data, size);
    while (next_with_trailer(&records, &record)) {
        pid += unzigzag(column_get(&pids));
        steps += unzigzag(column_get(&times));
        toggle(&record, others->data + (record.data - others->data), (uint32_t)pid,
               steps * STORED_TIME_STEP_NS);
    }
    return column_is_spent(&pids) && column_is_spent(&times);
}

/* Threads. */

/* Puts THREAD first, in place of the entry at PLACE or else of the last. */
static void make_recent(uint32_t *recent, uint64_t place, uint32_t thread)
{
    for (size_t i = MIN(place, RECENT_THREADS - 1); i > 0; i--)
        recent[i] = recent[i - 1];
    recent[0] = thread;
}

static void write_threads(const struct block *block, struct buffer *out)
{
    struct column_writer places = {0}, ids = {0};
    uint32_t recent[RECENT_THREADS] = {0}, n_seen = 0;
    uint64_t last_pid = 0;

    array_for_each (thread, &block->threads) {
        uint64_t place = 0;

        while (place < RECENT_THREADS && recent[place] != *thread)
            place++;
        if (*thread == n_seen) {
            uint64_t task = block->tasks.items[n_seen++], pid = (uint32_t)task;

            place = RECENT_THREADS;
            column_put(&ids, zigzag(pid - last_pid));
            column_put(&ids, zigzag((task >> 32) - pid));
            last_pid = pid;
        } else if (place == RECENT_THREADS) {
            place += 1 + *thread;
        }
        column_put(&places, place);
        make_recent(recent, place, *thread);
    }
    column_finish(&places, out);
    column_finish(&ids, out);
}

static bool read_threads(struct block *block, struct cursor *in, size_t count)
{
    _cleanup_(column_reader_done) struct column_reader places = column_open(in);
    _cleanup_(column_reader_done) struct column_reader ids = column_open(in);
    uint32_t recent[RECENT_THREADS] = {0};
    uint64_t pid = 0;

    for (size_t i = 0; i < count; i++) {
        uint64_t place = column_get(&places);
        uint64_t thread = place < RECENT_THREADS ? recent[place] : place - RECENT_THREADS - 1;

        if (place == RECENT_THREADS) {
            thread = block->tasks.count;
            pid += unzigzag(column_get(&ids));
            array_push(&block->tasks, (pid + unzigzag(column_get(&ids))) << 32 | (uint32_t)pid);
        }
        if (thread >= block->tasks.count)
            return false;
        array_push(&block->threads, (uint32_t)thread);
        make_recent(recent, place, (uint32_t)thread);
    }
    return column_is_spent(&places) && column_is_spent(&ids);
}

/*
 * Times. A clock's samples come a whole number of ticks apart, each a little late. So a time is
 * coded as that number, and as its distance from where the last three samples put the tick: their
 * median, so that one late sample costs only once. Without ticks it is the distance from the last.
 */

struct ticker {
    uint64_t tick_ns;
    uint64_t recent[3]; /* moved on to the tick of the newest, which is first */
};

static uint64_t ticker_predict(struct ticker *ticker, uint64_t ticks)
{
    uint64_t *recent = ticker->recent, low, high;

    if (!ticker->tick_ns)
        return recent[0];
    for (size_t i = 0; i < ARRAY_SIZE(ticker->recent); i++)
        recent[i] += ticks * ticker->tick_ns;
    low = MIN(recent[0], recent[1]);
    high = MAX(recent[0], recent[1]);
    return CLAMP(recent[2], low, high);
}

static void ticker_note(struct ticker *ticker, uint64_t time)
{
    *ticker = (struct ticker){ticker->tick_ns, {time, ticker->recent[0], ticker->recent[1]}};
}

/* To the nearest tick, backwards too. */
static uint64_t ticks_until(struct ticker *ticker, uint64_t time)
{
    uint64_t from = ticker_predict(ticker, 0), half = ticker->tick_ns / 2;

    return time >= from ? (time - from + half) / ticker->tick_ns
                        : 0 - (from - time + half) / ticker->tick_ns;
}

static void write_times(const struct block *block, struct column_writer *shape, struct buffer *out)
{
    struct column_writer counts = {0}, distances = {0};
    struct ticker ticker = {.tick_ns = block->layout.tick_ns};
    uint64_t bits = 1ULL << 63;
    unsigned shift;

    array_for_each (time, &block->times)
        bits |= *time ^ block->times.items[0];
    shift = (unsigned)__builtin_ctzll(bits);
    column_put(shape, shift);
    column_put(shape, block->times.items[0] & ((1ULL << shift) - 1));
    array_for_each (time, &block->times) {
        uint64_t ticks = ticker.tick_ns ? ticks_until(&ticker, *time) : 0;

        if (ticker.tick_ns)
            column_put(&counts, zigzag(ticks));
        column_put(&distances,
                   zigzag((*time >> shift) - (ticker_predict(&ticker, ticks) >> shift)));
        ticker_note(&ticker, *time);
    }
    column_finish(&counts, out);
    column_finish(&distances, out);
}

static bool read_times(struct block *block, struct column_reader *shape, struct cursor *in)
{
    _cleanup_(column_reader_done) struct column_reader counts = column_open(in);
    _cleanup_(column_reader_done) struct column_reader distances = column_open(in);
    struct ticker ticker = {.tick_ns = block->layout.tick_ns};
    unsigned shift = column_get(shape) % 64;
    uint64_t low_bits = column_get(shape);

    for (size_t i = 0; i < block->threads.count; i++) {
        uint64_t ticks = ticker.tick_ns ? unzigzag(column_get(&counts)) : 0;
        uint64_t steps =
            (ticker_predict(&ticker, ticks) >> shift) + unzigzag(column_get(&distances));
        uint64_t time = steps << shift | low_bits;

        array_push(&block->times, time);
        ticker_note(&ticker, time);
    }
    return column_is_spent(&counts) && column_is_spent(&distances);
}

/* The whole. Its first column, the shape, has the counts and choices that the others need. */

static void write_runs(const struct block *block, struct column_writer *shape)
{
    column_put(shape, block->chunk_ends.count);
    for (size_t chunk = 0, run = 0; chunk < block->chunk_ends.count; chunk++) {
        column_put(shape, block->chunk_ends.items[chunk] - run);
        for (; run < block->chunk_ends.items[chunk]; run++) {
            column_put(shape, block->runs.items[run].n_samples);
            column_put(shape, block->runs.items[run].n_bytes);
        }
    }
}

/* RET is where a run after the last would begin. */
static bool read_runs(struct block *block, struct column_reader *shape, struct block_run *ret)
{
    *ret = (struct block_run){0};
    for (uint64_t chunks = column_get(shape); chunks > 0; chunks--) {
        uint64_t runs = column_get(shape);

        if (!runs || runs > 2 * FULL_RUNS - block->runs.count)
            return false;
        for (; runs > 0; runs--) {
            uint64_t n_samples = column_get(shape), n_bytes = column_get(shape);

            if (n_samples > 2 * FULL_SAMPLES - ret->first_sample ||
                n_bytes > 2 * FULL_BYTES - ret->first_byte)
                return false;
            array_push(&block->runs, (struct block_run){ret->first_sample, (uint32_t)n_samples,
                                                        ret->first_byte, (uint32_t)n_bytes});
            ret->first_sample += (uint32_t)n_samples;
            ret->first_byte += (uint32_t)n_bytes;
        }
        array_push(&block->chunk_ends, (uint32_t)block->runs.count);
    }
    return true;
}

static void write_samples(struct block_builder *builder, struct column_writer *shape,
                          struct buffer *out)
{
    const struct block *block = &builder->block;
    struct field_context context = {.samples = sample_stacks_of(block), .earlier = block->fields};

    column_put(shape, block->layout.front_words * 2 + block->layout.has_chain);
    column_put(shape, block->layout.tick_ns);
    column_put(shape, block->n_fields / 2);
    write_threads(block, out);
    write_times(block, shape, out);
    tree_builder_finish(&builder->tree, &context.samples, out);
    context.n_stacks = builder->tree.tree.leaves.count;
    for (; context.n_earlier < block->n_fields; context.n_earlier++)
        field_write(&block->fields[context.n_earlier], &context, shape, out);
}

static bool read_samples(struct block *block, struct column_reader *shape, struct cursor *in,
                         size_t count)
{
    uint64_t front = column_get(shape), tick_ns = column_get(shape), n_words = column_get(shape);
    struct field_context context = {.earlier = block->fields};

    if (n_words > 1 + BLOCK_WORDS_MAX || front / 2 >= n_words)
        return false;
    block->layout = (struct sample_layout){(uint32_t)(front / 2), true, front % 2, tick_ns};
    block->n_fields = 1 + 2 * n_words;
    array_reserve(&block->threads, count);
    array_reserve(&block->times, count);
    array_reserve(&block->stacks, count);
    block->stacks.count = count;
    if (!read_threads(block, in, count) || !read_times(block, shape, in))
        return false;
    context.samples = sample_stacks_of(block);
    if (!stack_tree_read(&block->tree, in, &context.samples))
        return false;
    context.n_stacks = block->tree.leaves.count;
    for (; context.n_earlier < block->n_fields; context.n_earlier++)
        if (!field_read(&block->fields[context.n_earlier], &context, shape, in))
            return false;
    return true;
}

void block_builder_finish(struct block_builder *builder, struct buffer *out)
{
    _cleanup_(buffer_done) struct buffer columns = {0};
    struct column_writer shape = {0};

    write_runs(&builder->block, &shape);
    if (builder->block.others.size)
        write_others(&builder->block, &columns);
    if (builder->block.times.count)
        write_samples(builder, &shape, &columns);
    column_finish(&shape, out);
    buffer_append(out, columns.data, columns.size);
    block_builder_done(builder);
}

int block_decode(struct block *block, const void *bytes, size_t size)
{
    struct cursor in = cursor_over(bytes, size);
    _cleanup_(column_reader_done) struct column_reader shape = column_open(&in);
    struct block_run end;

    block->runs.count = block->chunk_ends.count = block->others.size = 0;
    block->tasks.count = block->times.count = block->threads.count = block->stacks.count = 0;
    if (read_runs(block, &shape, &end) &&
        (!end.first_byte || read_others(block, &in, end.first_byte)) &&
        (!end.first_sample || read_samples(block, &shape, &in, end.first_sample)) &&
        column_is_spent(&shape) && !in.overrun && !in.left)
        return 0;
    block->chunk_ends.count = 0;
    return fail(-EBADMSG, "its columns are malformed");
}
