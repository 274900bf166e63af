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
#include "base/thread.h"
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
                         struct wanted_names *wanted, struct buffer *out)
{
    const char *path;

    if (map_get(&context->cgroups, ref->value))
        return;
    path = cgroups_path(&tracker_lock(context->sources.tracker)->cgroups, ref->value);
    if (path) {
        map_add_key(&context->cgroups, ref->value);
        record_append_cgroup(out, ref->value, path, ref->first_ns);
        array_push(&wanted->cgroups, (struct named_cgroup){ref->value, xstrdup(path)});
    }
    tracker_unlock(context->sources.tracker);
}

static void want_jit_name(const struct context_ref *ref, struct wanted_names *wanted)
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

static void write_ref(struct context *context, const struct context_ref *ref,
                      struct wanted_names *wanted, struct buffer *out)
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
    case REF_JIT_ADDRESS:
        want_jit_name(ref, wanted);
        break;
    case REF_KERNEL_ADDRESS:
        array_push(&wanted->kernel_addresses,
                   (struct kernel_address){ref->address.real, ref->address.stored});
        break;
    case REF_CGROUP:
        write_cgroup(context, ref, wanted, out);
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

static int compare_refs(const void *left, const void *right)
{
    const struct context_ref *a = *(void *const *)left, *b = *(void *const *)right;

    return a->first_ns != b->first_ns ? COMPARE(a->first_ns, b->first_ns)
                                      : COMPARE(a->kind, b->kind);
}

void context_describe_round(struct context *context, const struct round *round,
                            struct buffer *records)
{
    _cleanup_(array_done) ARRAY(const struct context_ref *) refs = {0};
    _cleanup_(wanted_names_done) struct wanted_names wanted = {0};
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
    write_names(context, round, &wanted, records);
}
