/*
 * Each record is stamped with the time of the first sample that needs it. The whole round is at
 * hand, so that is the first on any CPU; and perf keeps the file's order for equal times.
 *
 * A FORK is what makes perf forget a pid's maps and a tid's process. So one begins each program
 * image, and its threads and mappings are then written anew: they are remembered under the number
 * of that FORK, its "generation".
 */
#include "session/context.h"

#include "base/text.h"
#include "perfdata/record.h"
#include "symbols/store.h"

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
    int symbols_fd;
    struct map tasks;
    struct map mappings, cgroups, builds; /* sets */
    uint64_t last_generation;
};

/* What a round needs named by others. */
struct wanted_names {
    ARRAY(struct kernel_address) kernel_addresses;
    ARRAY(struct jit_address) jit_addresses;
    ARRAY(struct named_cgroup) cgroups; /* it owns the paths */
};

struct context *context_new(const struct context_sources *sources)
{
    struct context *context = xnew(struct context);

    context->sources = *sources;
    context->names = names_writer_new(sources->names);
    return context;
}

static void forget_written(struct context *context)
{
    map_for_each (slot, &context->tasks)
        free(slot->value);
    map_done(&context->tasks);
    map_done(&context->mappings);
    map_done(&context->cgroups);
    map_done(&context->builds);
}

void context_free(struct context *context)
{
    forget_written(context);
    names_writer_free(context->names);
    free(context);
}

void context_begin_segment(struct context *context, int symbols_fd)
{
    forget_written(context);
    context->symbols_fd = symbols_fd;
    binary_cache_doubt_symbols(binaries_cache(tracker_binaries(context->sources.tracker)));
    names_writer_begin_segment(context->names);
}

size_t context_entries(const struct context *context)
{
    return context->tasks.count + context->mappings.count + context->cgroups.count;
}

bool context_expects_names(const struct context *context)
{
    return names_writer_expects_answers(context->names);
}

static struct written_task *written_process(const struct context *context,
                                            const struct touch *touch)
{
    struct written_task *task = map_get(&context->tasks, touch->pid);

    return task && task->pid == touch->pid && task->image == touch->image ? task : NULL;
}

static struct written_task *write_fork(struct context *context, const struct touch *touch,
                                       uint32_t tid, uint64_t generation, struct buffer *out)
{
    struct written_task *task = xnew(struct written_task);

    *task =
        (struct written_task){.pid = touch->pid, .image = touch->image, .generation = generation};
    free(map_put(&context->tasks, tid, task));
    record_append_fork(out, touch->pid, tid, touch->first_ns);
    return task;
}

static void write_thread(struct context *context, const struct touch *touch, struct buffer *out)
{
    const uint32_t tids[] = {touch->pid, touch->thread.tid};
    const char *comms[] = {touch->thread.process_comm, touch->thread.comm};
    const struct written_task *process = written_process(context, touch);
    uint64_t generation = process ? process->generation : ++context->last_generation;

    for (size_t i = 0; i < ARRAY_SIZE(tids); i++) {
        struct written_task *task = map_get(&context->tasks, tids[i]);
        bool is_new = !task || task->generation != generation;

        if (is_new)
            task = write_fork(context, touch, tids[i], generation, out);
        else if (streq(task->comm, comms[i]))
            continue;
        text_copy(task->comm, sizeof(task->comm), comms[i]);
        record_append_comm(out, touch->pid, tids[i], task->comm, is_new && tids[i] == touch->pid,
                           touch->first_ns);
    }
}

/* Whether the process still lacks this mapping. */
static bool claim_mapping(struct context *context, const struct touch *touch, uint64_t identity)
{
    const struct written_task *process = written_process(context, touch);

    return process && map_add_key(&context->mappings, hash_pair(process->generation, identity));
}

static void write_mapping(struct context *context, const struct touch *touch, struct buffer *out)
{
    const struct mapped_file *file = touch->mapping.file;
    bool is_file = file && !mapped_file_is_anonymous(file);
    struct build *build = is_file ? mapped_file_build(file) : NULL;
    struct record_map map = {
        .pid = touch->pid,
        .start = touch->mapping.start,
        .length = touch->mapping.end - touch->mapping.start,
        .offset = is_file ? touch->mapping.offset : touch->mapping.start,
        .path = is_file ? file->path : ANON_MAP_NAME,
        .id = build ? build->id : (struct build_id){0},
        .unverified = is_file && !build,
    };

    if (touch->mapping.stacks_cut)
        blame_add(context->sources.blame, map.path, touch->mapping.stacks_cut);
    /* A mapping is written again if its file has been identified, or its perf map found, since. */
    if (claim_mapping(context, touch,
                      hash_pair(touch->mapping.serial << 1 | map.unverified, map.start)))
        record_append_map(out, &map, touch->first_ns);
    if (build && map_add_key(&context->builds, (uintptr_t)build))
        symbol_store_mark_used(context->symbols_fd, &build->id, SYMBOL_FILE_ELF);
}

static void write_cgroup(struct context *context, const struct touch *touch,
                         struct wanted_names *wanted, struct buffer *out)
{
    const char *path;

    if (map_get(&context->cgroups, touch->value))
        return;
    path = cgroups_path(&tracker_lock(context->sources.tracker)->cgroups, touch->value);
    if (path) {
        map_add_key(&context->cgroups, touch->value);
        record_append_cgroup(out, touch->value, path, touch->first_ns);
        array_push(&wanted->cgroups, (struct named_cgroup){touch->value, xstrdup(path)});
    }
    tracker_unlock(context->sources.tracker);
}

static void want_jit_name(const struct touch *touch, struct wanted_names *wanted)
{
    struct jit_address address = {
        .pid = (int32_t)touch->pid,
        .image = touch->image,
        .address = touch->address.real,
        .bias = touch->address.stored - touch->address.real,
        .time_ns = touch->first_ns,
    };

    array_push(&wanted->jit_addresses, address);
    address.time_ns = touch->last_ns;
    if (touch->last_ns != touch->first_ns)
        array_push(&wanted->jit_addresses, address);
}

static void write_touch(struct context *context, const struct touch *touch,
                        struct wanted_names *wanted, struct buffer *out)
{
    switch (touch->kind) {
    case TOUCH_THREAD:
        write_thread(context, touch, out);
        break;
    case TOUCH_MAPPING:
        write_mapping(context, touch, out);
        break;
    case TOUCH_TRUNCATED:
        if (claim_mapping(context, touch, 0))
            record_append_truncated_map(out, touch->pid, touch->first_ns);
        break;
    case TOUCH_JIT_ADDRESS:
        want_jit_name(touch, wanted);
        break;
    case TOUCH_KERNEL_ADDRESS:
        array_push(&wanted->kernel_addresses,
                   (struct kernel_address){touch->address.real, touch->address.stored});
        break;
    case TOUCH_CGROUP:
        write_cgroup(context, touch, wanted, out);
        break;
    }
}

static void write_names(struct context *context, const struct round *round,
                        const struct wanted_names *wanted, struct buffer *out)
{
    struct names_round names = {
        .start_ns = round->start_ns,
        .end_ns = round->end_ns,
        .deadline_ns = round->deadline_ns,
        .kernel_addresses = wanted->kernel_addresses.items,
        .kernel_address_count = wanted->kernel_addresses.count,
        .jit_addresses = wanted->jit_addresses.items,
        .jit_address_count = wanted->jit_addresses.count,
        .cgroups = wanted->cgroups.items,
        .cgroup_count = wanted->cgroups.count,
    };

    names_writer_round(context->names, &names, out);
}

static void wanted_names_done(struct wanted_names *wanted)
{
    array_for_each (cgroup, &wanted->cgroups)
        free((char *)cgroup->path);
    array_free(&wanted->cgroups);
    array_free(&wanted->kernel_addresses);
    array_free(&wanted->jit_addresses);
}

static int compare_touches(const void *left, const void *right)
{
    const struct touch *a = *(void *const *)left, *b = *(void *const *)right;

    return a->first_ns != b->first_ns ? COMPARE(a->first_ns, b->first_ns)
                                      : COMPARE(a->kind, b->kind);
}

void context_describe_round(struct context *context, const struct round *round,
                            struct buffer *records)
{
    _cleanup_(array_done) ARRAY(const struct touch *) touches = {0};
    _cleanup_(wanted_names_done) struct wanted_names wanted = {0};
    struct binaries *binaries = tracker_binaries(context->sources.tracker);
    uint64_t deadline_ns = MIN(monotonic_ns() + IDENTITY_WAIT_NS, round->deadline_ns);

    for (const struct batch *batch = round->batches; batch; batch = batch->next)
        for (size_t i = 0; i < batch->touch_count; i++)
            array_push(&touches, &batch->touches[i]);
    array_sort(&touches, compare_touches);
    array_for_each (touch, &touches) {
        if ((*touch)->kind == TOUCH_MAPPING && (*touch)->mapping.file)
            binaries_await_identity(binaries, (*touch)->mapping.file, deadline_ns);
        write_touch(context, *touch, &wanted, records);
    }
    write_names(context, round, &wanted, records);
}
