#include "input/chain.h"

#include "base/file.h"
#include "base/map.h"
#include "symbols/finder.h"
#include "unwind/build.h"
#include "unwind/cfi.h"
#include "unwind/table.h"
#include "unwind/unwind.h"

#include <fcntl.h>

struct unwind_tables {
    pthread_mutex_t lock;
    const char *const *folders;
    struct finder *finder; /* made at first use, since most recordings have no stack copies */
    struct map by_code;    /* to the table, or to the code itself if its binary was not found */
};

struct unwind_tables *unwind_tables_new(const char *const *folders)
{
    struct unwind_tables *tables = xnew(struct unwind_tables);

    *tables = (struct unwind_tables){.lock = PTHREAD_MUTEX_INITIALIZER, .folders = folders};
    return tables;
}

void unwind_tables_free(struct unwind_tables *tables)
{
    if (!tables)
        return;
    map_for_each (slot, &tables->by_code) {
        struct unwind_table *table = slot->value;

        if ((uintptr_t)table != slot->key)
            unwind_table_freep(&table);
    }
    map_done(&tables->by_code);
    if (tables->finder)
        finder_free(tables->finder);
    free(tables);
}

static struct unwind_table *load(struct finder *finder, const struct code *code)
{
    struct recorded_file file = {.path = code->path,
                                 .id = code->id,
                                 .is_from_this_host = code->is_from_this_host,
                                 .inode = code->inode};
    _cleanup_close_ int root_fd = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
    _cleanup_(opened_elf_done) struct opened_elf binary = {0}, debug = {0};
    struct unwind_table *table;

    if (!finder_find_binary(finder, &file, &binary))
        return NULL;
    if (!cfi_has_debug_frame(binary.file))
        debug_file_find(binary.file, code->path, root_fd, binary_owner(binary.file), &debug);
    return unwind_table_load_with(binary.file, debug.file, &table) < 0 ? NULL : table;
}

/* A value of `by_code`. It takes a lock, and may take a second. */
static void *unwind_tables_find(struct unwind_tables *tables, const struct code *code)
{
    SCOPED_LOCK(&tables->lock);
    void *table = map_get(&tables->by_code, (uintptr_t)code);

    if (!tables->finder) {
        tables->finder = finder_new(false);
        /* One that cannot be read holds no binary. */
        for (const char *const *folder = tables->folders; folder && *folder; folder++)
            (void)finder_add_directory(tables->finder, *folder);
    }
    if (!table) {
        table = (void *)load(tables->finder, code) ?: (void *)code;
        map_put(&tables->by_code, (uintptr_t)code, table);
    }
    return table;
}

/* Maps change by whole pages. */
#define PAGE_BYTES 4096

struct code_search {
    struct chain_reader *reader;
    const struct process_history *history;
    const struct image *image;
    uint64_t time;
};

void chain_reader_done(struct chain_reader *reader)
{
    map_done(&reader->tables);
    array_free(&reader->aligned);
}

bool event_copies_stacks(const struct event *event)
{
    const uint64_t both = PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;

    return (event->attr.sample_type & both) == both;
}

bool chain_is_marked_truncated(const struct parsed_sample *sample)
{
    /* The mark follows at least a marker and a frame. */
    return sample->chain.count > 2 &&
           words_at(sample->chain, sample->chain.count - 1) == TRUNCATED_FRAME;
}

static void push(struct chain *chain, uint64_t address)
{
    if (chain->count < CHAIN_FRAMES_MAX - 1)
        chain->addresses[chain->count++] = address;
    else
        chain->truncated = true;
}

/* Returns where in WORDS it stopped: at their end, or at the marker of a deferred part. */
static size_t push_words(struct chain *chain, struct words words)
{
    uint64_t context = (uint64_t)PERF_CONTEXT_USER;

    for (size_t i = 0; i < words.count; i++) {
        uint64_t word = words_at(words, i);

        if (word < (uint64_t)PERF_CONTEXT_MAX) {
            if (context == (uint64_t)PERF_CONTEXT_USER) {
                push(chain, word);
            } else if (context == (uint64_t)PERF_CONTEXT_KERNEL &&
                       chain->kernel_count == chain->count) {
                push(chain, word);
                chain->kernel_count = chain->count;
            }
        } else if (word == WIRE_CONTEXT_USER_DEFERRED) {
            return i;
        } else if (word % 32 == 0) {
            context = word;
        } else {
            /* No marker, but what a bad frame pointer led to. */
            chain->truncated = true;
            break;
        }
    }
    return words.count;
}

/* perf stores the limit only if it was asked for one. Otherwise it was the host's sysctl. */
static size_t chain_max(struct chain_reader *reader, const struct source *source,
                        const struct perf_event_attr *attr)
{
    long long limit = PERF_MAX_STACK_DEPTH;

    if (attr->sample_max_stack)
        return attr->sample_max_stack;
    if (!process_history_is_from_this_host(source->history))
        return PERF_MAX_STACK_DEPTH;
    if (!reader->host_chain_max) {
        (void)read_number_file("/proc/sys/kernel/perf_event_max_stack", &limit);
        reader->host_chain_max = (size_t)MAX(limit, 1);
    }
    return reader->host_chain_max;
}

static void push_recorded(struct chain_reader *reader, const struct source *source,
                          const struct parsed_sample *sample)
{
    const struct perf_event_attr *attr = &sample->event->attr;
    struct chain *chain = &reader->chain;
    struct words words = sample->chain;
    size_t end;

    if (chain_is_marked_truncated(sample)) {
        chain->truncated = true;
        words.count--;
    }
    end = push_words(chain, words);
    if (end < words.count) {
        struct words deferred = {0};

        if (end + 1 < words.count)
            deferred = process_history_deferred_chain(source->history, sample->tid,
                                                      words_at(words, end + 1));
        push_words(chain, deferred);
        chain->truncated |= deferred.count == 0;
    }
    /* perf does not mark the chains that the kernel's limit cut. */
    if (source->recording && !attr->exclude_callchain_user &&
        chain->count == chain_max(reader, source, attr))
        chain->truncated = true;
}

/* `--call-graph lbr`: each entry is a call that has not returned, the newest first. */
static void push_calls(struct chain *chain, const struct parsed_sample *sample)
{
    bool has_leaf = chain->count > chain->kernel_count;

    chain->count = chain->kernel_count + has_leaf;
    if (!has_leaf)
        push(chain, words_at(sample->branches, 1));
    for (size_t i = 0; i < sample->branches.count; i += BRANCH_WORDS)
        push(chain, words_at(sample->branches, i));
}

static const struct unwind_table *find_table(struct chain_reader *reader, const struct code *code)
{
    const void *table = map_get(&reader->tables, (uintptr_t)code);

    if (!table) {
        table = unwind_tables_find(reader->unwind_tables, code);
        map_put(&reader->tables, (uintptr_t)code, (void *)table);
    }
    return table == code ? NULL : table;
}

static enum unwind_code find_code(void *context, uint64_t address, struct unwind_mapping *ret)
{
    const struct code_search *search = context;
    struct validity validity = VALIDITY_ALWAYS;
    struct place place =
        process_history_find_user(search->history, search->image, address, search->time, &validity);
    uint64_t in_page = MIN(address % PAGE_BYTES, place.offset);

    if (place.code->kind == CODE_UNKNOWN)
        return UNWIND_CODE_UNMAPPED;
    *ret = (struct unwind_mapping){
        .start = address - in_page,
        .end = (address | (PAGE_BYTES - 1)) + 1,
        .file_offset = place.offset - in_page,
    };
    if (place.code->kind != CODE_FILE)
        return UNWIND_CODE_ANONYMOUS;
    ret->table = find_table(search->reader, place.code);
    return ret->table ? UNWIND_CODE_TABLE : UNWIND_CODE_UNREADABLE;
}

static void push_unwound(struct code_search *search, enum unwind_arch arch,
                         const struct parsed_sample *sample)
{
    struct chain_reader *reader = search->reader;
    struct chain *chain = &reader->chain;
    size_t registers = sample->user_registers.count, user = chain->count - chain->kernel_count;
    struct unwind_result result;

    array_reserve(&reader->aligned, registers + user + 1);
    memcpy(reader->aligned.items, sample->user_registers.data, registers * sizeof(uint64_t));
    memcpy(reader->aligned.items + registers, chain->addresses + chain->kernel_count,
           user * sizeof(uint64_t));
    result = unwind_stack(
        &(struct unwind_sample){
            .arch = arch,
            .abi = sample->user_abi,
            .register_mask = sample->event->attr.sample_regs_user,
            .registers = reader->aligned.items,
            .stack = sample->stack,
            .stack_size = sample->stack_size,
            .chain = reader->aligned.items + registers,
            .chain_length = user,
        },
        find_code, search, chain->addresses + chain->kernel_count,
        MIN(USER_FRAMES_MAX, CHAIN_FRAMES_MAX - 1 - chain->kernel_count));
    chain->count = chain->kernel_count + result.count;
    chain->truncated = result.end != UNWIND_END_ROOT;
    chain->unwound = true;
}

/* The sample's own address is the leaf: with a precise event, the chain begins a little later. */
static void set_leaf(struct chain *chain, const struct parsed_sample *sample)
{
    bool in_kernel = sample->mode == PERF_RECORD_MISC_KERNEL;

    if (chain->count > 0 && !(sample->event->attr.sample_type & PERF_SAMPLE_IP))
        return;
    if (!in_kernel && chain->kernel_count > 0) {
        /* It ran on into the kernel before the chain was taken. */
        chain->count -= chain->kernel_count;
        memmove(chain->addresses, chain->addresses + chain->kernel_count,
                chain->count * sizeof(uint64_t));
        chain->kernel_count = 0;
    }
    if (chain->count == 0 || (in_kernel && chain->kernel_count == 0)) {
        memmove(chain->addresses + 1, chain->addresses, chain->count * sizeof(uint64_t));
        chain->count++;
        chain->kernel_count = in_kernel;
    }
    chain->addresses[0] = sample->ip;
}

const struct chain *chain_read(struct chain_reader *reader, const struct source *source,
                               const struct parsed_sample *sample, const struct image *image,
                               uint64_t time)
{
    struct chain *chain = &reader->chain;

    chain->count = chain->kernel_count = 0;
    chain->truncated = chain->unwound = false;
    push_recorded(reader, source, sample);
    if (sample->branches.count > 0 &&
        (sample->event->attr.branch_sample_type & PERF_SAMPLE_BRANCH_CALL_STACK)) {
        push_calls(chain, sample);
    } else if (sample->user_abi != PERF_SAMPLE_REGS_ABI_NONE &&
               event_copies_stacks(sample->event)) {
        enum unwind_arch arch = source_arch(source, &sample->event->attr);

        if (arch != UNWIND_ARCH_OTHER)
            push_unwound(&(struct code_search){reader, source->history, image, time}, arch, sample);
        else
            chain->truncated |= chain->count == chain->kernel_count;
    }
    set_leaf(chain, sample);
    return chain;
}
