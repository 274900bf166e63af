#include "session/writer.h"

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "base/thread.h"
#include "disk/segment_sink.h"
#include "kernel/host_watch.h"
#include "perfdata/runtime_note.h"
#include "symbols/kallsyms.h"
#include "symbols/runtime_symbols.h"
#include "symbols/store.h"

/* perf holds all of a file's records in memory, and we hold a note of all its context. */
#define SEGMENT_RAW_MAX GiB
#define SEGMENT_CONTEXT_MAX (256 * 1024)

/*
 * Context: the names, mappings and cgroups that a round's samples refer to and the segment still
 * lacks. So each segment stands alone, and holds nothing about processes that were not sampled.
 *
 * Each record is stamped with the time of the first sample that needs it. The whole round is at
 * hand, so that is the first on any CPU; and perf keeps the file's order for equal times.
 *
 * A FORK is what makes perf forget a pid's maps and a tid's process. So one begins each program
 * image, and its threads and mappings are then written anew: they are remembered under the number
 * of that FORK, its "generation".
 */

/* A sample that could wait no longer still gets its names, if its file is identified this soon. */
#define IDENTITY_WAIT_NS (2 * NS_PER_SEC)

/* What a reader of the segment so far takes a tid to be. */
struct written_task {
    uint32_t pid;
    uint64_t image, generation;
    char comm[COMM_SIZE];
};

struct context {
    struct context_sources sources;
    struct names_writer *names;
    int symbols_fd; /* STORE/symbols, or -1 */
    struct map tasks;
    struct map mappings, cgroups, builds; /* sets */
    uint64_t last_generation;

    struct build_id runtime_id;
    struct map runtime_functions; /* a set */
    struct runtime_symbols runtime_symbols;
};

static void truncations_add(struct truncations *truncations, const char *path, uint64_t stacks)
{
    struct truncation_count entry = {.stacks = stacks};
    size_t at = 0;
    SCOPED_LOCK(&truncations->lock);

    text_copy(entry.path, sizeof(entry.path), path);
    while (at < TRUNCATION_ENTRIES - 1 && !streq(truncations->entries[at].path, entry.path))
        at++;
    if (streq(truncations->entries[at].path, entry.path))
        entry.stacks += truncations->entries[at].stacks;
    for (; at > 0 && truncations->entries[at - 1].stacks < entry.stacks; at--)
        truncations->entries[at] = truncations->entries[at - 1];
    truncations->entries[at] = entry;
}

size_t truncations_list(struct truncations *truncations, struct truncation_count *out, size_t max)
{
    size_t count = 0;
    SCOPED_LOCK(&truncations->lock);

    for (; count < MIN(max, TRUNCATION_ENTRIES) && truncations->entries[count].stacks; count++)
        out[count] = truncations->entries[count];
    return count;
}

static void forget_written(struct context *context)
{
    map_for_each (slot, &context->tasks)
        free(slot->value);
    map_done(&context->tasks);
    map_done(&context->mappings);
    map_done(&context->cgroups);
    map_done(&context->builds);
    map_done(&context->runtime_functions);
    runtime_symbols_done(&context->runtime_symbols);
}

static void context_begin_segment(struct context *context)
{
    forget_written(context);
    context->runtime_id = runtime_id_new();
    binary_cache_doubt_symbols(binaries_cache(tracker_binaries(context->sources.tracker)));
    names_writer_begin_segment(context->names);
}

static struct written_task *written_process(const struct context *context,
                                            const struct context_ref *ref)
{
    struct written_task *task = map_get(&context->tasks, ref->pid);

    return task && task->pid == ref->pid && task->image == ref->image ? task : NULL;
}

static struct written_task *write_fork(struct context *context, const struct context_ref *ref,
                                       uint32_t tid, uint64_t generation, struct buffer *out)
{
    struct written_task *task = xnew(struct written_task);

    *task = (struct written_task){.pid = ref->pid, .image = ref->image, .generation = generation};
    free(map_put(&context->tasks, tid, task));
    record_append_fork(out, ref->pid, tid, ref->first_ns);
    return task;
}

static void write_thread(struct context *context, const struct context_ref *ref, struct buffer *out)
{
    const uint32_t tids[] = {ref->pid, ref->thread.tid};
    const char *comms[] = {ref->thread.process_comm, ref->thread.comm};
    const struct written_task *process = written_process(context, ref);
    uint64_t generation = process ? process->generation : ++context->last_generation;

    for (size_t i = 0; i < ARRAY_SIZE(tids); i++) {
        struct written_task *task = map_get(&context->tasks, tids[i]);
        bool is_new = !task || task->generation != generation;

        if (is_new)
            task = write_fork(context, ref, tids[i], generation, out);
        else if (streq(task->comm, comms[i]))
            continue;
        text_copy(task->comm, sizeof(task->comm), comms[i]);
        record_append_comm(out, ref->pid, tids[i], task->comm, is_new && tids[i] == ref->pid,
                           ref->first_ns);
    }
}

/* Whether the process still lacks this mapping. */
static bool claim_mapping(struct context *context, const struct context_ref *ref, uint64_t identity)
{
    const struct written_task *process = written_process(context, ref);

    return process && map_add_key(&context->mappings, hash_pair(process->generation, identity));
}

static void write_mapping(struct context *context, const struct context_ref *ref,
                          struct buffer *out)
{
    const struct mapped_file *file = ref->mapping.file;
    bool is_file = file && !mapped_file_is_anonymous(file);
    struct build *build = is_file ? mapped_file_build(file) : NULL;
    struct record_map map = {
        .pid = ref->pid,
        .start = ref->mapping.start,
        .length = ref->mapping.end - ref->mapping.start,
        .offset = is_file ? ref->mapping.offset : ref->mapping.start,
        .path = is_file ? file->path : ANON_MAP_NAME,
        .id = build ? build->id : (struct build_id){0},
        .unverified = is_file && !build,
    };

    if (ref->mapping.stacks_truncated)
        truncations_add(context->sources.truncations, map.path, ref->mapping.stacks_truncated);
    /* A mapping is written again if its file has been identified, or its perf map found, since. */
    if (claim_mapping(context, ref,
                      hash_pair(ref->mapping.serial << 1 | map.unverified, map.start)))
        record_append_map(out, &map, ref->first_ns);
    if (build && map_add_key(&context->builds, (uintptr_t)build))
        symbol_store_mark_used(context->symbols_fd, &build->id, SYMBOL_FILE_ELF);
}

static void write_cgroup(struct context *context, const struct context_ref *ref,
                         struct names_round *wanted, struct buffer *out)
{
    const char *path;

    if (map_get(&context->cgroups, ref->cgroup))
        return;
    path = cgroups_path(&tracker_lock(context->sources.tracker)->cgroups, ref->cgroup);
    if (path) {
        map_add_key(&context->cgroups, ref->cgroup);
        record_append_cgroup(out, ref->cgroup, path, ref->first_ns);
        array_push(&wanted->cgroups, (struct named_cgroup){ref->cgroup, xstrdup(path)});
    }
    tracker_unlock(context->sources.tracker);
}

static void want_jit_name(const struct context_ref *ref, struct names_round *wanted)
{
    struct jit_address address = {
        .pid = (int32_t)ref->pid,
        .image = ref->image,
        .address = ref->address.real,
        .bias = ref->address.stored - ref->address.real,
        .time_ns = ref->first_ns,
    };

    array_push(&wanted->jit_addresses, address);
    address.time_ns = ref->last_ns;
    if (ref->last_ns != ref->first_ns)
        array_push(&wanted->jit_addresses, address);
}

static void write_runtime_function(struct context *context, const struct context_ref *ref,
                                   struct buffer *out)
{
    const struct runtime_function *function = ref->function;

    if (function && map_add_key(&context->runtime_functions, function->frame))
        runtime_note_append(out,
                            &(struct runtime_note){runtime_id_tag(&context->runtime_id),
                                                   function->frame, function->name,
                                                   strlen(function->name), function->file},
                            ref->first_ns);
}

static void write_ref(struct context *context, const struct context_ref *ref,
                      struct names_round *wanted, struct buffer *out)
{
    switch (ref->kind) {
    case REF_THREAD:
        write_thread(context, ref, out);
        break;
    case REF_MAPPING:
        write_mapping(context, ref, out);
        break;
    case REF_TRUNCATED:
        if (claim_mapping(context, ref, 0))
            record_append_truncated_map(out, ref->pid, ref->first_ns);
        break;
    case REF_RUNTIME_MAP:
        if (claim_mapping(context, ref, ref->kind))
            runtime_map_append(out, ref->pid, ref->language, &context->runtime_id, ref->first_ns);
        break;
    case REF_RUNTIME_FUNCTION:
        write_runtime_function(context, ref, out);
        break;
    case REF_RUNTIME_REFUSAL:
        if (ref->function && claim_mapping(context, ref, ref->kind))
            record_append_note(out, NOTE_RUNTIME_REFUSAL, ref->pid, 0, 0, ref->function->name,
                               ref->first_ns);
        break;
    case REF_JIT_ADDRESS:
        want_jit_name(ref, wanted);
        break;
    case REF_KERNEL_ADDRESS:
        array_push(&wanted->kernel_addresses,
                   (struct kernel_address){ref->address.real, ref->address.stored, ref->first_ns,
                                           ref->last_ns + STORED_TIME_STEP_NS});
        break;
    case REF_CGROUP:
        write_cgroup(context, ref, wanted, out);
        break;
    case REF_WAIT_END:
        wait_end_append(out, &ref->wait_end, ref->first_ns);
        break;
    }
}

static void names_round_done(struct names_round *wanted)
{
    array_for_each (cgroup, &wanted->cgroups)
        free(cgroup->path);
    array_free(&wanted->cgroups);
    array_free(&wanted->kernel_addresses);
    array_free(&wanted->jit_addresses);
}

static int compare_refs(const void *left, const void *right)
{
    const struct context_ref *a = *(void *const *)left, *b = *(void *const *)right;

    return a->first_ns != b->first_ns ? COMPARE(a->first_ns, b->first_ns)
                                      : COMPARE(a->kind, b->kind);
}

/* Appends records that go before the round's samples. */
static void context_describe_round(struct context *context, const struct round *round,
                                   struct buffer *records)
{
    _cleanup_(array_done) ARRAY(const struct context_ref *) refs = {0};
    _cleanup_(names_round_done) struct names_round wanted = {
        .start_ns = round->start_ns, .end_ns = round->end_ns, .deadline_ns = round->deadline_ns};
    struct binaries *binaries = tracker_binaries(context->sources.tracker);
    uint64_t deadline_ns = MIN(monotonic_ns() + IDENTITY_WAIT_NS, round->deadline_ns);

    for (const struct batch *batch = round->batches; batch; batch = batch->next)
        for (size_t i = 0; i < batch->ref_count; i++)
            array_push(&refs, &batch->refs[i]);
    array_sort(&refs, compare_refs);
    array_for_each (ref, &refs) {
        if ((*ref)->kind == REF_MAPPING && (*ref)->mapping.file)
            binaries_await_identity(binaries, (*ref)->mapping.file, deadline_ns);
        write_ref(context, *ref, &wanted, records);
    }
    runtime_symbols_add(&context->runtime_symbols, cursor_over(records->data, records->size));
    names_writer_round(context->names, &wanted, records);
}

/* Segments and rounds */

struct writer {
    struct writer_setup setup;
    struct segment_sink *segment_sink;
    struct context context;
    struct chunk_encoder *encoder;  /* for context */
    struct description description; /* of the open segment, or the next */
    bool is_open;
    int symbols_result;

    pthread_mutex_t lock;
    struct labels labels;
    struct writer_status status; /* changed by the writer's thread alone */
};
DEFINE_CLEANUP(struct writer *, writer_free)

static void describe_session(struct description *description, const struct writer_setup *setup)
{
    const struct settings *settings = &setup->plan->settings;
    struct address_range core = setup->plan->kernel.core;
    struct build_id kernel_id = names_kernel_id(setup->sources.names);
    _cleanup_json_ json_object *json = settings_to_json(settings);
    struct perf_event_attr attr =
        record_stored_attr(settings->event->type, settings->event->config,
                           settings->frequency ? settings->frequency : settings->period,
                           settings->frequency, setup->plan->stacks != STACKS_NONE);

    description->settings = xstrdup(json_format(json));
    description->level = (int)settings->level;
    description->anchor = clock_anchor_now();
    if (setup->stream == STREAM_WAITS)
        attr = wait_attr(setup->plan->stacks != STACKS_NONE);
    description_add_event(description,
                          setup->stream == STREAM_WAITS ? WAIT_EVENT_NAME : settings->event->name,
                          &attr, &(uint64_t){STORED_EVENT_ID}, 1);
    /* Where the kernel hides its addresses, no frame falls into its map. */
    record_append_kernel_map(&description->preamble, STORED_KERNEL_START,
                             STORED_KERNEL_START + (core.end ? core.end - core.start : 1),
                             &kernel_id);
}

int writer_new(const struct writer_setup *setup, struct writer **ret)
{
    const struct settings *settings = &setup->plan->settings;
    struct retention retention = {settings->keep_time_ns, settings_keep_size(settings)};
    _cleanup_(writer_freep) struct writer *writer = xnew(struct writer);
    int r;

    if (setup->stream == STREAM_WAITS && !settings->keep_size)
        retention.keep_size = retention_size_with_waits(retention.keep_size);
    writer->setup = *setup;
    writer->context = (struct context){.sources = setup->sources,
                                       .names = names_writer_new(setup->sources.names),
                                       .symbols_fd = -1};
    writer->encoder = chunk_encoder_new((int)settings->level);
    pthread_mutex_init(&writer->lock, NULL);
    describe_session(&writer->description, setup);
    r = segment_sink_open(setup->disk_manager, setup->session, setup->stream, &retention,
                          &writer->segment_sink);
    if (r < 0)
        return r;
    *ret = take_ptr(&writer);
    return 0;
}

void writer_free(struct writer *writer)
{
    segment_sink_freep(&writer->segment_sink);
    forget_written(&writer->context);
    names_writer_free(writer->context.names);
    chunk_encoder_free(writer->encoder);
    close_fd(&writer->context.symbols_fd);
    description_done(&writer->description);
    labels_done(&writer->labels);
    free(writer);
}

void writer_set_labels(struct writer *writer, const struct labels *labels)
{
    SCOPED_LOCK(&writer->lock);

    labels_done(&writer->labels);
    labels_set_all(&writer->labels, labels);
}

void writer_get_status(struct writer *writer, struct writer_status *ret)
{
    SCOPED_LOCK(&writer->lock);

    *ret = writer->status;
}

static enum gap_cause cause_of(int error)
{
    return error == -ENOSPC || error == -EDQUOT ? GAP_DISK_FULL : GAP_IO_ERROR;
}

static void pause_for(struct writer *writer, int error)
{
    if (!writer->status.paused && writer->setup.stream == STREAM_CPU)
        log_warning("session %s is paused, and resumes by itself when it can: %s",
                    writer->setup.session, error_text(error));
    writer->is_open = false;
    writer->description.cause_before = cause_of(error);

    SCOPED_LOCK(&writer->lock);
    writer->status.paused = true;
    text_copy(writer->status.reason, sizeof(writer->status.reason), error_text(error));
}

/* The store may have been deleted and made anew. Without symbols, samples are still worth having.
 */
static void reopen_symbols(struct writer *writer)
{
    close_fd(&writer->context.symbols_fd);
    (void)symbol_store_create(disk_manager_store(writer->setup.disk_manager),
                              &writer->context.symbols_fd);
}

static void refresh_description(struct writer *writer, uint64_t start_ns)
{
    struct description *description = &writer->description;

    description_set_host(description);
    description->start_ns = start_ns;

    SCOPED_LOCK(&writer->lock);
    labels_done(&description->labels);
    labels_set_all(&description->labels, &writer->labels);
}

static int ensure_segment(struct writer *writer, uint64_t start_ns)
{
    int r;

    if (segment_sink_has_segment(writer->segment_sink))
        return 0;
    refresh_description(writer, start_ns);
    r = segment_sink_begin(writer->segment_sink, &writer->description);
    if (r < 0)
        return r;
    writer->is_open = true;
    reopen_symbols(writer);
    context_begin_segment(&writer->context);

    SCOPED_LOCK(&writer->lock);
    writer->status.segments++;
    return 0;
}

void writer_prepare(struct writer *writer, uint64_t start_ns)
{
    int r = writer->status.paused ? 0 : ensure_segment(writer, start_ns);

    if (r < 0)
        pause_for(writer, r);
}

/* A worker may learn of a gap a moment after its round has ended. */
static void encode_gaps(const struct round *round, struct buffer *chunks)
{
    array_for_each (gap, &round->gaps) {
        uint64_t end_ns = CLAMP(gap->end_ns, round->start_ns, round->end_ns);

        chunk_encode_gap(gap->cause, gap->cpu, CLAMP(gap->start_ns, round->start_ns, end_ns),
                         end_ns, gap->lost, chunks);
    }
}

/* Adds what it wrote to COUNTS and *BYTES. */
static int append_round(struct writer *writer, const struct round *round,
                        struct sample_counts *counts, uint64_t *bytes)
{
    _cleanup_(buffer_done) struct buffer records = {0};
    _cleanup_(buffer_done) struct buffer chunks = {0};
    uint64_t failures = chunk_encoder_failures(writer->encoder);
    int r;

    context_describe_round(&writer->context, round, &records);
    chunk_encode(writer->encoder, CHUNK_CONTEXT, CPU_ANY, records.data, records.size, &chunks);
    encode_gaps(round, &chunks);
    counts->raw_bytes += records.size;
    counts->compression_failures += chunk_encoder_failures(writer->encoder) - failures;
    *bytes += chunks.size + round->chunks_bytes;
    r = chunks.size ? segment_sink_append(writer->segment_sink, chunks.data, chunks.size) : 0;
    for (const struct batch *batch = round->batches; batch && r >= 0; batch = batch->next)
        r = segment_sink_append(writer->segment_sink, batch->chunks, batch->chunks_size);
    return r < 0 ? r : segment_sink_end_round(writer->segment_sink, round->end_ns);
}

static void note_lost_round(struct writer *writer, const struct round *round, uint64_t samples)
{
    writer->description.lost_before += samples;
    array_for_each (gap, &round->gaps)
        writer->description.lost_before += gap->lost;

    SCOPED_LOCK(&writer->lock);
    writer->status.lost_by_cause[writer->description.cause_before] += samples;
}

static void note_stored_round(struct writer *writer, const struct sample_counts *counts,
                              uint64_t bytes)
{
    if (writer->status.paused && writer->setup.stream == STREAM_CPU)
        log_notice("session %s has resumed; %s samples were lost", writer->setup.session,
                   format_count(writer->description.lost_before).text);
    writer->description.cause_before = GAP_NONE;
    writer->description.lost_before = 0;

    SCOPED_LOCK(&writer->lock);
    writer->status.paused = false;
    writer->status.reason[0] = 0;
    writer->status.bytes_compressed += bytes;
    writer->status.last_sync_wall_ns = wall_ns();
    sample_counts_add(&writer->status.stored, counts);
}

void writer_store(struct writer *writer, const struct round *round)
{
    struct sample_counts counts = {0};
    uint64_t bytes = 0;
    int r = ensure_segment(writer, round->start_ns);

    for (const struct batch *batch = round->batches; batch; batch = batch->next)
        sample_counts_add(&counts, &batch->counts);
    if (r >= 0)
        r = append_round(writer, round, &counts, &bytes);
    if (r < 0) {
        pause_for(writer, r);
        note_lost_round(writer, round, counts.samples);
        return;
    }
    note_stored_round(writer, &counts, bytes);
}

bool writer_expects_names(const struct writer *writer)
{
    return writer->is_open && names_writer_expects_answers(writer->context.names);
}

void writer_store_late_names(struct writer *writer, const struct round *round, uint64_t deadline_ns)
{
    struct round empty = {
        .start_ns = round->start_ns, .end_ns = round->end_ns, .deadline_ns = deadline_ns};

    if (writer_expects_names(writer))
        writer_store(writer, &empty);
}

/* Only stock perf needs the file, so a failure costs no samples and no names. */
static void save_runtime_symbols(struct writer *writer, bool is_partial)
{
    struct disk_manager *disk = writer->setup.disk_manager;
    struct context *context = &writer->context;
    uint64_t growth;
    int r;

    if (!writer->is_open || context->symbols_fd < 0)
        return;
    r = runtime_symbols_save(&context->runtime_symbols, context->symbols_fd, is_partial,
                             disk_manager_symbol_room(disk), &growth);
    disk_manager_symbols_grew(disk, growth);
    log_new_failure(&writer->symbols_result,
                    r < 0 ? fail_context(r, "stock perf will lack the names of runtime frames")
                          : 0);
}

void writer_save_symbols(struct writer *writer)
{
    save_runtime_symbols(writer, true);
}

void writer_seal(struct writer *writer, enum segment_end end)
{
    int r;

    save_runtime_symbols(writer, false);
    r = segment_sink_seal(writer->segment_sink, end);
    writer->is_open = false;
    if (r < 0)
        pause_for(writer, r);
    if (writer_check_clock(writer) != SEGMENT_UNFINISHED)
        writer->description.anchor = clock_anchor_now();
}

enum segment_end writer_check_clock(const struct writer *writer)
{
    struct clock_anchor now = clock_anchor_now();

    if (clock_has_slept(&writer->description.anchor, &now))
        return SEGMENT_SUSPEND;
    return clock_has_stepped(&writer->description.anchor, &now) ? SEGMENT_CLOCK_STEP
                                                                : SEGMENT_UNFINISHED;
}

uint64_t writer_rotation_time(const struct writer *writer)
{
    if (!writer->is_open)
        return TIME_NEVER;
    return writer->description.start_ns + writer->setup.plan->settings.rotate_interval_ns;
}

uint64_t writer_segment_space(const struct writer *writer)
{
    const struct context *context = &writer->context;
    uint64_t limit = writer->setup.plan->settings.rotate_size,
             size = segment_sink_size(writer->segment_sink);

    if (writer->is_open && (segment_sink_wants_rotation(writer->segment_sink) ||
                            segment_sink_raw_size(writer->segment_sink) > SEGMENT_RAW_MAX ||
                            context->tasks.count + context->mappings.count +
                                    context->cgroups.count + context->runtime_functions.count >
                                SEGMENT_CONTEXT_MAX))
        return 0;
    return limit - MIN(size, limit);
}
