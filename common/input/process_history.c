/*
 * Records are first collected as changes, since a file is not in order of time. Sealing sorts and
 * replays them into versions: for each pid its images, and for each tid its names. A forked image
 * copies no maps; it points to its parent, and to the time of the fork. Each lookup also narrows
 * the range of times for which its answer is right, so that callers can cache it.
 */
#include "input/process_history.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/file.h"
#include "base/line_reader.h"
#include "base/safe_open.h"
#include "base/text.h"
#include "perfdata/runtime_note.h"
#include "perfdata/wait.h"
#include "symbols/sorted.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

struct image {
    uint32_t number;
    const struct image *parent; /* whose maps it inherited, or NULL */
    uint64_t fork_time;         /* as of which it did */
    struct address_map maps, jit_symbols;
    const char *refusal;
};

struct version {
    uint64_t time;
    int32_t pid;
    union {
        struct image *image; /* owned */
        const char *name;
    };
};

/* In order of time. */
struct versions {
    ARRAY(struct version) list;
};

enum change_kind {
    CHANGE_FORK,
    CHANGE_FORK_WITHOUT_MAPS,
    CHANGE_NAME,
    CHANGE_MAP,
    CHANGE_JIT_SYMBOL,
    CHANGE_KERNEL_MAP,
    CHANGE_REFUSAL,
};

/* A record that waits for those before it in time. */
struct change {
    enum change_kind kind;
    int32_t pid, tid;
    int32_t parent_pid, parent_tid;
    const char *name;
    size_t order;            /* in the file */
    struct code_range range; /* has the time of every kind */
};

struct process_history {
    struct pool *pool;
    const struct recording *recording;
    bool is_from_this_host;
    uint64_t bytes_left;
    struct map ids_by_path; /* pooled path -> struct build_id */
    ARRAY(struct change) changes;

    struct map images, names; /* pid, or tid -> struct versions */
    uint32_t image_count;
    struct map cgroups, pods; /* cgroup id -> pooled text */
    struct map deferred;      /* deferred_key() -> a count and that many words, in `chains` */
    struct intern chains;
    struct map runtime_functions; /* runtime_function_key() -> struct code */
    bool has_runtimes;
    struct code_range kernel;
    struct address_map kernel_modules; /* modules and BPF programs */
    uint64_t loss_first, loss_last;
    const struct code *unknown_user, *unknown_kernel;
};

static uint64_t deferred_key(int32_t tid, uint64_t cookie)
{
    return hash_pair(cookie, (uint32_t)tid);
}

/* What a record costs beyond its name: a change, a range or a version, and room to grow. */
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
    map_done(&history->runtime_functions);
    address_map_done(&history->kernel_modules);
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
    change.range.time = context->time;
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
                           struct code_range range)
{
    range.code = file_code(history, context, true);
    if (text_after_prefix(context->name, KERNEL_NAME)) {
        /* Its file offset is the address of the symbol that offsets count from. */
        range.offset = range.start - context->mmap.offset;
        history->kernel = range;
    } else {
        add_change(history, context, (struct change){.kind = CHANGE_KERNEL_MAP, .range = range});
    }
}

static void add_map(struct process_history *history, uint16_t mode,
                    const struct parsed_context *context)
{
    const struct parsed_mmap *mmap = &context->mmap;
    struct code_range range = {.start = mmap->start, .end = end_of(mmap->start, mmap->length)};

    if (mode == PERF_RECORD_MISC_KERNEL) {
        add_kernel_map(history, context, range);
        return;
    }
    if (!mmap->executable || mode > PERF_RECORD_MISC_USER)
        return;
    if (runtime_map_language(mmap)) {
        range.code =
            pool_code(history->pool, (struct code){.path = "",
                                                   .kind = CODE_RUNTIME,
                                                   .language = runtime_map_language(mmap) & 7});
        range.offset = runtime_id_tag(&mmap->id);
        history->has_runtimes = true;
    } else if (is_anonymous(context->name)) {
        range.code =
            pool_code(history->pool, (struct code){.path = JIT_NAME, .kind = CODE_ANONYMOUS});
        range.offset = range.start;
    } else {
        range.code = file_code(history, context, false);
        /* Old kernels give the vdso's address as its offset. */
        range.offset = streq(context->name, VDSO_MAP_NAME) ? 0 : mmap->offset;
    }
    add_change(history, context, (struct change){.kind = CHANGE_MAP, .range = range});
}

static void add_runtime_function(struct process_history *history,
                                 const struct parsed_context *context)
{
    _cleanup_free_ char *name = NULL;
    struct runtime_note note;

    if (!runtime_note_parse(context->ksymbol.address, context->ksymbol.length, context->name,
                            &note) ||
        runtime_frame_language(note.frame) >= LANGUAGE_COUNT)
        return;
    name = xstrndup(note.name, note.name_length);
    map_put(&history->runtime_functions, runtime_function_key(note.tag, note.frame),
            (void *)pool_code(history->pool,
                              (struct code){.path = note.file,
                                            .symbol = name,
                                            .kind = CODE_RUNTIME,
                                            .language = runtime_frame_language(note.frame) & 7}));
}

static void add_ksymbol(struct process_history *history, const struct parsed_context *context)
{
    uint64_t address = context->ksymbol.address;
    struct code code = {.path = JIT_NAME, .symbol = context->name, .kind = CODE_SYMBOL};
    struct change change = {
        .kind = CHANGE_JIT_SYMBOL,
        .range = {.start = address,
                  .end = end_of(address, context->ksymbol.length),
                  .offset = address},
    };

    if (context->ksymbol.type == NOTE_LATE || context->ksymbol.type == NOTE_WAIT_END)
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
        change.range.code = pool_code(history->pool, code);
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
        if (context->ksymbol.type == NOTE_RUNTIME_FUNCTION)
            add_runtime_function(history, context);
        else if (context->ksymbol.type == NOTE_RUNTIME_REFUSAL)
            add_change(history, context,
                       (struct change){.kind = CHANGE_REFUSAL,
                                       .name = pool_text(history->pool, context->name)});
        else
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
    struct version version = {.time = change->range.time, .image = xnew(struct image)};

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
                (struct version){.time = change->range.time, .pid = change->pid, .name = name});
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
    image->fork_time = parent->maps.list.count > 0 ? change->range.time : parent->fork_time;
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
        address_map_add(&current_image(history, change)->maps, change->range);
        break;
    case CHANGE_JIT_SYMBOL:
        address_map_add(&current_image(history, change)->jit_symbols, change->range);
        break;
    case CHANGE_REFUSAL:
        current_image(history, change)->refusal = change->name;
        break;
    case CHANGE_KERNEL_MAP:
        address_map_add(&history->kernel_modules, change->range);
        break;
    }
}

static int compare_changes(const void *a, const void *b)
{
    const struct change *left = a, *right = b;

    return COMPARE(left->range.time, right->range.time) ?: COMPARE(left->order, right->order);
}

#define JIT_MAP_MAX_BYTES (256 * MiB)

static bool jit_map_is_trusted(int fd, int64_t recorded_ns)
{
    struct statx status;

    if (statx(fd, "", AT_EMPTY_PATH, STATX_TYPE | STATX_UID | STATX_BTIME, &status) < 0 ||
        !S_ISREG(status.stx_mode) || (status.stx_uid != 0 && status.stx_uid != geteuid()))
        return false;
    /* One that was made later belongs to another process with the same pid. */
    return !(status.stx_mask & STATX_BTIME) ||
           status.stx_btime.tv_sec <= recorded_ns / (int64_t)NS_PER_SEC;
}

/*
 * Names JIT code as perf does: from the runtime's /tmp/perf-PID.map. Adds nothing unless the file
 * is root's or ours, and already existed at RECORDED_NS.
 */
static void jit_map_load(struct pool *pool, int32_t pid, int64_t recorded_ns,
                         struct address_map *symbols)
{
    _cleanup_free_ char *path = xasprintf("/tmp/perf-%d.map", pid);
    _cleanup_close_ int path_fd = open(path, O_PATH | O_CLOEXEC | O_NOFOLLOW);
    _cleanup_close_ int fd = -1;
    _cleanup_free_ struct line_reader *reader = NULL;
    const char *line;

    if (path_fd < 0 || !jit_map_is_trusted(path_fd, recorded_ns) ||
        safe_open_regular(path_fd, &fd) <= 0)
        return;
    reader = xnew(struct line_reader);
    reader->fd = fd;
    reader->limit = JIT_MAP_MAX_BYTES;
    while ((line = line_reader_next(reader))) {
        struct code code = {.path = JIT_NAME, .kind = CODE_SYMBOL};
        uint64_t start, size;

        if (!line_take_hex(&line, &start) || !line_take_hex(&line, &size) || !*line ||
            size > UINT64_MAX - start)
            continue;
        code.symbol = line;
        address_map_add(symbols, (struct code_range){.start = start,
                                                     .end = start + size,
                                                     .offset = start,
                                                     .code = pool_code(pool, code)});
    }
}

static bool runs_anonymous_code(const struct image *image)
{
    array_for_each (range, &image->maps.list)
        if (range->code->kind == CODE_ANONYMOUS)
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
    address_map_seal(&history->kernel_modules);
}

/* Forks in a row whose maps are still sought. Real chains end at an exec, after a few. */
#define ANCESTORS_MAX 256

static void narrow(struct validity *validity, uint64_t time, uint64_t boundary)
{
    if (boundary <= time)
        validity->from = MAX(validity->from, boundary);
    else
        validity->until = MIN(validity->until, boundary);
}

/* Whether, at TIME, something from SINCE may have been replaced by a record that is lost. */
static bool is_doubtful(const struct process_history *history, uint64_t since, uint64_t time,
                        struct validity *validity)
{
    if (history->loss_first > history->loss_last || since > history->loss_last)
        return false;
    narrow(validity, time, history->loss_first);
    return time >= history->loss_first;
}

static const struct version *find_version(const struct map *map, int32_t key, uint64_t time,
                                          struct validity *validity)
{
    const struct versions *versions = map_get(map, (uint32_t)key);
    size_t past;

    if (!versions)
        return NULL;
    past = sorted_count_up_to(&versions->list, time, time);
    if (past < versions->list.count)
        narrow(validity, time, versions->list.items[past].time);
    if (past == 0)
        return NULL;
    narrow(validity, time, versions->list.items[past - 1].time);
    return &versions->list.items[past - 1];
}

const struct image *process_history_image(const struct process_history *history, int32_t pid,
                                          uint64_t time, struct validity *validity)
{
    const struct version *version = find_version(&history->images, pid, time, validity);

    return version ? version->image : NULL;
}

uint32_t image_number(const struct image *image)
{
    return image->number;
}

const char *image_refusal(const struct image *image)
{
    return image->refusal;
}

bool process_history_has_runtimes(const struct process_history *history)
{
    return history->has_runtimes;
}

/* Pooled, or NULL. */
static const char *thread_name(const struct process_history *history, int32_t pid, int32_t tid,
                               uint64_t time, struct validity *validity)
{
    const struct version *version = find_version(&history->names, tid, time, validity);

    if (!version || version->pid != pid || is_doubtful(history, version->time, time, validity))
        return NULL;
    return version->name;
}

static struct range_match find_range(const struct address_map *ranges, uint64_t address,
                                     uint64_t time, struct validity *validity)
{
    struct range_match match = address_map_find(ranges, address, time);

    if (match.current)
        narrow(validity, time, match.current->time);
    if (match.next)
        narrow(validity, time, match.next->time);
    return match;
}

static struct place place_in(const struct code_range *range, uint64_t address)
{
    return (struct place){range->code, address - range->start + range->offset};
}

struct place process_history_find_kernel(const struct process_history *history, uint64_t address,
                                         uint64_t time, struct validity *validity)
{
    const struct code_range *range =
        find_range(&history->kernel_modules, address, time, validity).current;

    if (range && range->code && !is_doubtful(history, range->time, time, validity))
        return place_in(range, address);
    if (address >= history->kernel.start && address < history->kernel.end)
        return place_in(&history->kernel, address);
    return (struct place){history->unknown_kernel, address};
}

static const struct code_range *find_map(const struct image *image, uint64_t address, uint64_t time,
                                         struct validity *validity)
{
    const struct code_range *range = find_range(&image->maps, address, time, validity).current;

    for (int i = 0; !range && image->parent && i < ANCESTORS_MAX; i++, image = image->parent)
        range = address_map_find(&image->parent->maps, address, image->fork_time).current;
    return range;
}

/* A runtime announces its code after it has begun to run, so the first name holds before, too. */
static const struct code_range *find_jit_symbol(const struct image *image, uint64_t address,
                                                uint64_t time, struct validity *validity)
{
    struct range_match match = find_range(&image->jit_symbols, address, time, validity);

    return match.current ? match.current : match.next;
}

/* In place of an offset, a runtime's map keeps its tag. */
uint64_t process_history_runtime_key(const struct image *image, uint64_t frame, uint64_t time)
{
    struct validity validity = VALIDITY_ALWAYS;
    const struct code_range *map = find_map(image, frame, time, &validity);

    return map && map->code->kind == CODE_RUNTIME
               ? runtime_function_key((uint32_t)map->offset, frame)
               : 0;
}

static struct place find_runtime_function(const struct process_history *history,
                                          const struct code_range *map, uint64_t frame)
{
    const struct code *code =
        map_get(&history->runtime_functions, runtime_function_key((uint32_t)map->offset, frame));

    return (struct place){code ?: map->code, frame & (RUNTIME_LINE_MAX | RUNTIME_FRAME_INLINED)};
}

struct place process_history_find_user(const struct process_history *history,
                                       const struct image *image, uint64_t address, uint64_t time,
                                       struct validity *validity)
{
    const struct code_range *map = image ? find_map(image, address, time, validity) : NULL, *symbol;

    if (!map || is_doubtful(history, map->time, time, validity))
        return (struct place){history->unknown_user, address};
    if (map->code->kind == CODE_RUNTIME)
        return find_runtime_function(history, map, address);
    if (map->code->kind != CODE_ANONYMOUS)
        return place_in(map, address);
    symbol = find_jit_symbol(image, address, time, validity);
    if (symbol && !is_doubtful(history, symbol->time, time, validity))
        return place_in(symbol, address);
    return place_in(map, address);
}

struct extent process_history_kernel_extent(const struct process_history *history, uint64_t address)
{
    struct extent extent = {history->kernel.start, history->kernel.end};

    if (address < extent.start)
        extent = (struct extent){0, extent.start};
    else if (address >= extent.end)
        extent = (struct extent){extent.end, UINT64_MAX};
    address_map_narrow(&history->kernel_modules, address, &extent);
    return extent;
}

struct extent process_history_user_extent(const struct image *image, uint64_t address)
{
    struct extent extent = {0, UINT64_MAX};

    if (image)
        address_map_narrow(&image->jit_symbols, address, &extent);
    for (int i = 0; image && i <= ANCESTORS_MAX; i++, image = image->parent)
        address_map_narrow(&image->maps, address, &extent);
    return extent;
}

bool process_history_is_from_this_host(const struct process_history *history)
{
    return history->is_from_this_host;
}

struct words process_history_deferred_chain(const struct process_history *history, int32_t tid,
                                            uint64_t cookie)
{
    const uint64_t *chain = map_get(&history->deferred, deferred_key(tid, cookie));

    return chain ? (struct words){(const uint8_t *)(chain + 1), (size_t)chain[0]}
                 : (struct words){0};
}

static const char *name_of(const struct process_history *history, int32_t pid, int32_t tid,
                           uint64_t time, struct validity *validity)
{
    const char *name = thread_name(history, pid, tid, time, validity);
    char number[16];

    if (name)
        return name;
    return pool_text(history->pool,
                     tid == 0 ? "swapper" : text_format(number, sizeof(number), ":%d", tid));
}

struct sample_task process_history_task(const struct process_history *history,
                                        const struct parsed_sample *sample, uint64_t time)
{
    struct sample_task task = {.cgroup = {map_get(&history->cgroups, sample->cgroup),
                                          map_get(&history->pods, sample->cgroup)},
                               .validity = VALIDITY_ALWAYS};

    task.image = process_history_image(history, sample->pid, time, &task.validity);
    task.process = name_of(history, sample->pid, sample->pid, time, &task.validity);
    task.thread = name_of(history, sample->pid, sample->tid, time, &task.validity);
    return task;
}
