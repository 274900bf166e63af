#include "input/process_history_private.h"

#include "base/error.h"
#include "base/text.h"
#include "input/jit_map.h"

#include <sys/utsname.h>

/* What a record costs beyond its name: a change, a layer or a version, and room to grow. */
#define BYTES_PER_RECORD 192

static const struct build_id no_id;

static bool was_recorded_here(const struct recording *recording)
{
    struct utsname host;

    return uname(&host) == 0 && streq(host.nodename, recording->hostname) &&
           streq(host.release, recording->kernel_release);
}

static void index_build_ids(struct process_history *history)
{
    array_for_each (entry, &history->recording->build_ids) {
        uint64_t key = (uintptr_t)pool_text(history->pool, entry->path);
        const struct build_id *other = map_get(&history->ids_by_path, key);

        /* With two builds under one path, nothing says which of them a map means. */
        map_put(&history->ids_by_path, key,
                (void *)(other && !build_id_equal(other, &entry->id) ? &no_id : &entry->id));
    }
}

struct process_history *process_history_new(struct pool *pool, const struct recording *recording,
                                            uint64_t file_size)
{
    struct process_history *history = xnew(struct process_history);
    struct code unknown = {.path = UNKNOWN_NAME, .kind = CODE_UNKNOWN};

    history->pool = pool;
    history->recording = recording;
    history->bytes_left =
        PROCESS_HISTORY_ALLOWANCE_BYTES + PROCESS_HISTORY_BYTES_PER_FILE_BYTE * file_size;
    history->loss_first = UINT64_MAX;
    history->unknown_user = pool_code(pool, unknown);
    unknown.is_kernel = true;
    history->unknown_kernel = pool_code(pool, unknown);
    if (recording) {
        history->is_from_this_host = was_recorded_here(recording);
        index_build_ids(history);
    }
    return history;
}

static void free_versions(struct map *map, bool are_images)
{
    map_for_each (slot, map) {
        struct versions *versions = slot->value;

        for (size_t i = 0; are_images && i < versions->list.count; i++) {
            address_map_done(&versions->list.items[i].image->maps);
            address_map_done(&versions->list.items[i].image->jit_symbols);
            free(versions->list.items[i].image);
        }
        array_free(&versions->list);
        free(versions);
    }
    map_done(map);
}

void process_history_free(struct process_history *history)
{
    if (!history)
        return;
    map_done(&history->ids_by_path);
    array_free(&history->changes);
    free_versions(&history->images, true);
    free_versions(&history->names, false);
    map_done(&history->cgroups);
    map_done(&history->pods);
    map_done(&history->deferred);
    intern_done(&history->chains);
    address_map_done(&history->kernel_extras);
    free(history);
}

static bool is_anonymous(const char *path)
{
    static const char *const prefixes[] = {ANON_MAP_NAME, "/dev/zero", "/anon_hugepage", "/SYSV",
                                           "[heap]",      "[stack",    "[anon"};

    for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++)
        if (text_after_prefix(path, prefixes[i]))
            return true;
    return !*path;
}

static uint64_t end_of(uint64_t start, uint64_t length)
{
    return length > UINT64_MAX - start ? UINT64_MAX : start + length;
}

static void add_change(struct process_history *history, const struct parsed_context *context,
                       struct change change)
{
    change.pid = context->pid;
    change.tid = context->tid;
    change.layer.time = context->time;
    change.order = history->changes.count;
    array_push(&history->changes, change);
}

static const struct code *file_code(struct process_history *history,
                                    const struct parsed_context *context, bool is_kernel)
{
    struct code code = {.path = context->name, .id = context->mmap.id, .is_kernel = is_kernel};

    if (code.id.size == 0 && history->recording) {
        const char *listed = text_after_prefix(code.path, KERNEL_NAME) ? KERNEL_NAME : code.path;
        const struct build_id *id =
            map_get(&history->ids_by_path, (uintptr_t)pool_text(history->pool, listed));

        code.id = id ? *id : no_id;
    }
    if (code.id.size == 0) {
        code.inode = context->mmap.inode;
        code.is_from_this_host = history->is_from_this_host;
    }
    return pool_code(history->pool, code);
}

static void add_kernel_map(struct process_history *history, const struct parsed_context *context,
                           struct layer layer)
{
    layer.code = file_code(history, context, true);
    if (text_after_prefix(context->name, KERNEL_NAME)) {
        /* Its file offset is the address of the symbol that offsets count from. */
        layer.offset = layer.start - context->mmap.offset;
        history->kernel = layer;
    } else {
        add_change(history, context, (struct change){.kind = CHANGE_KERNEL_MAP, .layer = layer});
    }
}

static void add_map(struct process_history *history, uint16_t mode,
                    const struct parsed_context *context)
{
    const struct parsed_mmap *mmap = &context->mmap;
    struct layer layer = {.start = mmap->start, .end = end_of(mmap->start, mmap->length)};

    if (mode == PERF_RECORD_MISC_KERNEL) {
        add_kernel_map(history, context, layer);
        return;
    }
    if (!mmap->executable || mode > PERF_RECORD_MISC_USER)
        return;
    if (is_anonymous(context->name)) {
        layer.code =
            pool_code(history->pool, (struct code){.path = JIT_NAME, .kind = CODE_ANONYMOUS});
        layer.offset = layer.start;
    } else {
        layer.code = file_code(history, context, false);
        /* Old kernels give the vdso's address as its offset. */
        layer.offset = streq(context->name, VDSO_MAP_NAME) ? 0 : mmap->offset;
    }
    add_change(history, context, (struct change){.kind = CHANGE_MAP, .layer = layer});
}

static void add_ksymbol(struct process_history *history, const struct parsed_context *context)
{
    uint64_t address = context->ksymbol.address;
    struct code code = {.path = JIT_NAME, .symbol = context->name, .kind = CODE_SYMBOL};
    struct change change = {
        .kind = CHANGE_JIT_SYMBOL,
        .layer = {.start = address,
                  .end = end_of(address, context->ksymbol.length),
                  .offset = address},
    };

    if (context->ksymbol.type == NOTE_LATE)
        return;
    if (context->ksymbol.type == NOTE_POD) {
        map_put(&history->pods, address, (void *)pool_text(history->pool, context->name));
        return;
    }
    if (context->ksymbol.type == NOTE_JIT_SYMBOL && !*context->name)
        code = (struct code){.path = JIT_NAME, .kind = CODE_ANONYMOUS};
    if (context->ksymbol.type != NOTE_JIT_SYMBOL) {
        change.kind = CHANGE_KERNEL_MAP;
        code.is_kernel = true;
        code.path = context->ksymbol.type == PERF_RECORD_KSYMBOL_TYPE_BPF ? "[bpf]" : KERNEL_NAME;
    }
    if (!code.is_kernel || !(context->ksymbol.flags & PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER))
        change.layer.code = pool_code(history->pool, code);
    add_change(history, context, change);
}

static void add_deferred_chain(struct process_history *history,
                               const struct parsed_context *context)
{
    struct words chain = context->deferred.chain;
    /* In the record, the count stands just before the words. */
    uint32_t number = intern_add(&history->chains, chain.data - sizeof(uint64_t),
                                 (chain.count + 1) * sizeof(uint64_t));

    map_put(&history->deferred, deferred_key(context->tid, context->deferred.cookie),
            (void *)intern_data(&history->chains, number));
}

static void add_fork(struct process_history *history, uint16_t misc,
                     const struct parsed_context *context)
{
    add_change(
        history, context,
        (struct change){
            .kind = misc & PERF_RECORD_MISC_FORK_EXEC ? CHANGE_FORK_WITHOUT_MAPS : CHANGE_FORK,
            .parent_pid = context->parent.pid,
            .parent_tid = context->parent.tid,
        });
}

/* False for a record that says nothing of use. */
static bool add_record(struct process_history *history, const struct raw_record *record,
                       const struct parsed_context *context)
{
    switch (record->type) {
    case PERF_RECORD_FORK:
        add_fork(history, record->misc, context);
        return true;
    case PERF_RECORD_COMM:
        add_change(
            history, context,
            (struct change){.kind = CHANGE_NAME, .name = pool_text(history->pool, context->name)});
        return true;
    case PERF_RECORD_MMAP:
    case PERF_RECORD_MMAP2:
        add_map(history, record->misc & PERF_RECORD_MISC_CPUMODE_MASK, context);
        return true;
    case PERF_RECORD_CGROUP:
        map_put(&history->cgroups, context->cgroup,
                (void *)pool_text(history->pool, context->name));
        return true;
    case PERF_RECORD_KSYMBOL:
        add_ksymbol(history, context);
        return true;
    case RECORD_CALLCHAIN_DEFERRED:
        add_deferred_chain(history, context);
        return true;
    default:
        return false;
    }
}

int process_history_add(struct process_history *history, const struct raw_record *record,
                        const struct parsed_context *context)
{
    uint64_t cost = BYTES_PER_RECORD + record->size;

    if (!add_record(history, record, context))
        return 0;
    if (cost > history->bytes_left)
        return fail(-EFBIG, "it describes more processes and maps than a real recording of its "
                            "size can hold");
    history->bytes_left -= cost;
    return 0;
}

void process_history_note_loss(struct process_history *history, uint64_t first, uint64_t last)
{
    history->loss_first = MIN(history->loss_first, first);
    history->loss_last = MAX(history->loss_last, MAX(first, last));
}

static const struct version *latest(const struct map *map, int32_t key)
{
    const struct versions *versions = map_get(map, (uint32_t)key);

    return versions ? array_last(&versions->list) : NULL;
}

static void add_version(struct map *map, int32_t key, struct version version)
{
    struct versions *versions = map_get(map, (uint32_t)key);

    if (!versions) {
        versions = xnew(struct versions);
        map_put(map, (uint32_t)key, versions);
    }
    array_push(&versions->list, version);
}

static struct image *begin_image(struct process_history *history, const struct change *change)
{
    struct version version = {.time = change->layer.time, .image = xnew(struct image)};

    version.image->number = history->image_count++;
    add_version(&history->images, change->pid, version);
    return version.image;
}

static struct image *current_image(struct process_history *history, const struct change *change)
{
    const struct version *version = latest(&history->images, change->pid);

    return version ? version->image : begin_image(history, change);
}

static void set_name(struct process_history *history, const struct change *change, const char *name)
{
    add_version(&history->names, change->tid,
                (struct version){.time = change->layer.time, .pid = change->pid, .name = name});
}

static void replay_fork(struct process_history *history, const struct change *change)
{
    const struct version *named = latest(&history->names, change->parent_tid);
    const struct version *mapped = latest(&history->images, change->parent_pid);
    const struct image *parent = mapped ? mapped->image : NULL;
    struct image *image;

    set_name(history, change, named && named->pid == change->parent_pid ? named->name : NULL);
    if (change->pid != change->tid)
        return;
    image = begin_image(history, change);
    if (!parent || change->kind == CHANGE_FORK_WITHOUT_MAPS)
        return;
    image->parent = parent->maps.list.count > 0 ? parent : parent->parent;
    image->fork_time = parent->maps.list.count > 0 ? change->layer.time : parent->fork_time;
}

static void replay(struct process_history *history, const struct change *change)
{
    switch (change->kind) {
    case CHANGE_FORK:
    case CHANGE_FORK_WITHOUT_MAPS:
        replay_fork(history, change);
        break;
    case CHANGE_NAME:
        set_name(history, change, change->name);
        break;
    case CHANGE_MAP:
        address_map_add(&current_image(history, change)->maps, change->layer);
        break;
    case CHANGE_JIT_SYMBOL:
        address_map_add(&current_image(history, change)->jit_symbols, change->layer);
        break;
    case CHANGE_KERNEL_MAP:
        address_map_add(&history->kernel_extras, change->layer);
        break;
    }
}

static int compare_changes(const void *a, const void *b)
{
    const struct change *left = a, *right = b;

    return COMPARE(left->layer.time, right->layer.time) ?: COMPARE(left->order, right->order);
}

static bool runs_anonymous_code(const struct image *image)
{
    array_for_each (layer, &image->maps.list)
        if (layer->code->kind == CODE_ANONYMOUS)
            return true;
    return false;
}

static void seal_images(struct process_history *history, int32_t pid,
                        const struct versions *versions)
{
    struct image *last = array_last(&versions->list)->image;

    /* perf keeps no JIT symbols, so they are where the runtime left them, if anywhere. */
    if (history->is_from_this_host && last->jit_symbols.list.count == 0 &&
        runs_anonymous_code(last))
        jit_map_load(history->pool, pid, history->recording->modified_ns, &last->jit_symbols);
    array_for_each (version, &versions->list) {
        address_map_seal(&version->image->maps);
        address_map_seal(&version->image->jit_symbols);
    }
}

void process_history_seal(struct process_history *history)
{
    array_sort(&history->changes, compare_changes);
    array_for_each (change, &history->changes)
        replay(history, change);
    array_free(&history->changes);
    map_for_each (slot, &history->images)
        seal_images(history, (int32_t)slot->key, slot->value);
    address_map_seal(&history->kernel_extras);
}
