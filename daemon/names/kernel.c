#include "names/kernel.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "base/thread.h"
#include "disk/disk_manager.h"
#include "symbols/claim.h"
#include "symbols/kallsyms.h"
#include "symbols/sorted.h"
#include "symbols/store.h"

#include <string.h>
#include <xxhash.h>

/* No processor has such addresses, so they meet nothing in the reader's kallsyms or kcore. */
#define PLACES_START 0xa000000000000000ULL
#define PLACES_MASK ((1ULL << 62) - 64 * KiB)

#define TRUST_NS (30 * NS_PER_SEC)
#define QUESTIONS_MAX 256
#define VACANT_PAGES_MAX 16384
#define PAGE_BYTES 4096

/* What the workers look up */

static void layout_done(struct kernel_layout *layout)
{
    array_free(&layout->programs);
    array_free(&layout->modules);
}

void kernel_places_init(struct kernel_places *places, int doorbell)
{
    *places = (struct kernel_places){.lock = PTHREAD_MUTEX_INITIALIZER, .doorbell = doorbell};
}

void kernel_places_done(struct kernel_places *places)
{
    layout_done(&places->layout);
    array_free(&places->questions.addresses);
    map_done(&places->vacant_pages);
}

uint64_t kernel_place_of(const char *name, uint64_t size)
{
    return PLACES_START + (XXH3_64bits_withSeed(name, strlen(name), size) & PLACES_MASK);
}

uint64_t kernel_places_expiry(uint64_t checked_ns)
{
    return checked_ns + TRUST_NS;
}

struct kernel_questions kernel_places_take_questions(struct kernel_places *places)
{
    SCOPED_LOCK(&places->lock);
    struct kernel_questions questions = places->questions;

    places->questions = (struct kernel_questions){0};
    return questions;
}

static bool place_contains(const struct kernel_place *place, uint64_t address)
{
    return address - place->start < place->size;
}

/* Of the programs that have had the address, the first to go after TIME_NS. */
static const struct kernel_place *find_program(const struct kernel_layout *layout, uint64_t address,
                                               uint64_t time_ns)
{
    const struct kernel_place *found = NULL;

    array_for_each (program, &layout->programs)
        if (place_contains(program, address) && time_ns < program->until_ns &&
            (!found || program->until_ns < found->until_ns))
            found = program;
    return found;
}

static const struct kernel_place *find_module(const struct kernel_layout *layout, uint64_t address)
{
    size_t after = sorted_count_up_to(&layout->modules, start, address);
    const struct kernel_place *module = after ? &layout->modules.items[after - 1] : NULL;

    return module && place_contains(module, address) ? module : NULL;
}

void kernel_places_publish(struct kernel_places *places, struct kernel_layout *layout,
                           const struct kernel_questions *questions)
{
    SCOPED_LOCK(&places->lock);

    layout_done(&places->layout);
    places->layout = *layout;
    *layout = (struct kernel_layout){0};
    places->generation++;
    if (!questions)
        return;
    if (places->vacant_pages.count >= VACANT_PAGES_MAX)
        map_done(&places->vacant_pages);
    array_for_each (address, &questions->addresses)
        if (!find_program(&places->layout, *address, 0) && !find_module(&places->layout, *address))
            map_add_key(&places->vacant_pages, *address / PAGE_BYTES);
}

static struct kernel_place find_place(const struct kernel_places *places, uint64_t address,
                                      uint64_t time_ns)
{
    const struct kernel_layout *layout = &places->layout;
    const struct kernel_place *place = find_program(layout, address, time_ns);
    struct kernel_place alone = {address, 1, UNKNOWN_KERNEL_FRAME, layout->checked_ns, 0, 0};

    /* Unlisted code, such as a seccomp filter, had the address before the program. */
    if (place && time_ns < place->since_ns)
        return (struct kernel_place){address, 1, UNKNOWN_KERNEL_FRAME, place->since_ns, 0, 0};
    if (place)
        return *place;
    place = find_module(layout, address);
    if (place && place->until_ns > layout->checked_ns)
        return *place;
    /* The size of a module that is yet to be read takes in its data, and may cover other code. */
    if (place)
        alone.stored_start = place->stored_start + (address - place->start);
    else if (map_get(&places->vacant_pages, address / PAGE_BYTES))
        alone.until_ns = kernel_places_expiry(layout->checked_ns);
    return alone;
}

static void request_place(struct kernel_places *places, uint64_t address)
{
    array_for_each (asked, &places->questions.addresses)
        if (*asked == address)
            return;
    if (places->questions.addresses.count == QUESTIONS_MAX)
        return;
    array_push(&places->questions.addresses, address);
    if (places->questions.addresses.count == 1)
        doorbell_ring(places->doorbell);
}

static struct kernel_place look_up_place(struct kernel_places *places, uint64_t address,
                                         uint64_t time_ns)
{
    SCOPED_LOCK(&places->lock);
    struct kernel_place place = find_place(places, address, time_ns);

    if (time_ns >= place.until_ns)
        request_place(places, address);
    return place;
}

static uint64_t stored_in(const struct kernel_place *place, struct kernel_frame frame)
{
    if (frame.time_ns < place->seen_ns && !frame.is_program)
        return UNKNOWN_KERNEL_FRAME;
    return place->stored_start + (frame.address - place->start);
}

uint64_t kernel_places_rebase(struct kernel_places *places, struct kernel_place_cache *cache,
                              struct kernel_frame frame, bool *is_premature)
{
    uint64_t address = frame.address, time_ns = frame.time_ns;
    uint64_t generation = places->generation;
    struct kernel_place place;

    if (cache->generation != generation) {
        cache->generation = generation;
        cache->added = 0;
    }
    for (size_t i = 0; i < MIN(cache->added, ARRAY_SIZE(cache->slots)); i++)
        if (place_contains(&cache->slots[i], address) && time_ns >= cache->slots[i].since_ns &&
            time_ns < cache->slots[i].until_ns)
            return stored_in(&cache->slots[i], frame);
    place = look_up_place(places, address, time_ns);
    if (time_ns < place.until_ns)
        cache->slots[cache->added++ % ARRAY_SIZE(cache->slots)] = place;
    else
        *is_premature = true;
    return stored_in(&place, frame);
}

/* The names thread */

void kernel_names_init(struct kernel_names *kernel, struct disk_manager *disk_manager, int doorbell)
{
    *kernel = (struct kernel_names){.disk_manager = disk_manager};
    if (!kernel_build_id(KERNEL_NOTES_PATH, &kernel->id)) {
        struct boot_id boot = boot_id_current();

        kernel->id = build_id_from(boot.bytes, sizeof(boot.bytes));
        kernel->id.is_content_key = true;
    }
    bpf_programs_init(&kernel->programs);
    kernel_places_init(&kernel->places, doorbell);
}

void kernel_names_done(struct kernel_names *kernel)
{
    modules_done(&kernel->modules);
    bpf_programs_done(&kernel->programs);
    kernel_places_done(&kernel->places);
}

static int write_kallsyms(struct kernel_names *kernel, int store_fd)
{
    _cleanup_(output_done) struct output output = {0};
    _cleanup_close_ int fd = open(KALLSYMS_PATH, O_RDONLY | O_CLOEXEC);
    uint64_t space = disk_manager_symbol_room(kernel->disk_manager), size;
    int r;

    if (kernel->needed_bytes <= space) {
        r = symbol_store_begin_file(store_fd, &kernel->id, SYMBOL_FILE_KALLSYMS, &output);
        if (r < 0)
            return r;
        size = kallsyms_copy_rebased(fd, output.stream, space);
        kernel->is_hidden = size == 0;
        kernel->needed_bytes = size + SYMBOL_ENTRY_OVERHEAD_BYTES;
    }
    if (kernel->is_hidden)
        return fail(-EPERM, KALLSYMS_PATH " shows no addresses; grant CAP_SYSLOG, and set "
                                          "kernel.kptr_restrict below 2");
    if (kernel->needed_bytes > space)
        return fail(-EDQUOT, "they need %s, which the store cannot spare; raise max-size",
                    format_size(kernel->needed_bytes).text);
    r = symbol_store_commit_file(&output, false);
    if (r >= 0)
        disk_manager_symbols_grew(kernel->disk_manager, kernel->needed_bytes);
    return r;
}

/* The first release stored the real addresses. Readers count from _text, so its segments keep their
 * names. */
static int rebase_stored_kallsyms(struct kernel_names *kernel, int store_fd)
{
    _cleanup_(output_done) struct output output = {0};
    _cleanup_close_ int fd = openat(
        store_fd, symbol_store_file(&kernel->id, SYMBOL_FILE_KALLSYMS).text, O_RDONLY | O_CLOEXEC);
    int r;

    if (!kallsyms_needs_rebasing(fd))
        return 0;
    r = symbol_store_begin_file(store_fd, &kernel->id, SYMBOL_FILE_KALLSYMS, &output);
    if (r < 0)
        return r;
    kallsyms_copy_rebased(fd, output.stream, UINT64_MAX);
    return symbol_store_commit_file(&output, false);
}

static int save_kernel(struct kernel_names *kernel)
{
    _cleanup_close_ int store_fd = -1;
    int r = symbol_store_create(disk_manager_store(kernel->disk_manager), &store_fd);

    if (r < 0)
        return r;
    modules_check_store(&kernel->modules, store_fd);
    /* perf would take a program that has the kernel's build id for the kernel. */
    if (!kernel->id.is_content_key)
        (void)symbol_claim_kernel_code(store_fd, &kernel->id, 0);
    if (symbol_store_touch_file(store_fd, &kernel->id, SYMBOL_FILE_KALLSYMS))
        return rebase_stored_kallsyms(kernel, store_fd);
    return write_kallsyms(kernel, store_fd);
}

static uint64_t place_of_program(const struct bpf_program *program)
{
    return kernel_place_of(program->name, program->size);
}

static uint64_t place_of_module(const struct module *module)
{
    return kernel_place_of(module->name, module->total_size);
}

static void publish(struct kernel_names *kernel, const struct kernel_questions *questions)
{
    struct kernel_layout layout = {.checked_ns = kernel->modules_listed_ns};

    array_for_each (program, &kernel->programs.list)
        if (program->name)
            array_push(&layout.programs,
                       (struct kernel_place){program->start, program->size,
                                             place_of_program(program),
                                             program->loads > 0 ? UINT64_MAX : program->unloaded_ns,
                                             program->absent_ns, program->seen_ns});
    array_for_each (module, &kernel->modules.list) {
        struct kernel_place place = {
            module->start, module->total_size, place_of_module(module), layout.checked_ns, 0, 0};

        if (module->was_read) {
            place.size = module->code_size;
            place.until_ns = kernel_places_expiry(layout.checked_ns);
        }
        array_push(&layout.modules, place);
    }
    kernel_places_publish(&kernel->places, &layout, questions);
}

static void list_code(struct kernel_names *kernel)
{
    kernel->modules_listed_ns = monotonic_ns();
    modules_refresh(&kernel->modules);
    bpf_programs_check(&kernel->programs);
}

void kernel_names_refresh(struct kernel_names *kernel)
{
    list_code(kernel);
    publish(kernel, NULL);
}

void kernel_names_notice_programs(struct kernel_names *kernel)
{
    bpf_programs_update(&kernel->programs);
    publish(kernel, NULL);
}

void kernel_names_place(struct kernel_names *kernel)
{
    struct kernel_questions questions = kernel_places_take_questions(&kernel->places);

    if (!questions.addresses.count)
        return;
    /* Reading a module's symbols is slow, and the samples need not wait for that. */
    kernel_names_refresh(kernel);
    array_for_each (address, &questions.addresses)
        if (!bpf_programs_find(&kernel->programs, *address, 0, UINT64_MAX))
            modules_want(&kernel->modules, *address);
    modules_read_wanted(&kernel->modules, kernel->disk_manager);
    publish(kernel, &questions);
    array_free(&questions.addresses);
}

/* PROGRAM, or else the module at the address. *RET_START is where that really begins. */
static struct name_result look_up_code(struct kernel_names *kernel,
                                       const struct bpf_program *program, uint64_t address,
                                       uint64_t *ret_start)
{
    const struct module *module = program ? NULL : modules_find(&kernel->modules, address);

    *ret_start = program ? program->start : module ? module->start : address;
    if (program)
        return (struct name_result){.kind = NAME_KERNEL_SYMBOL,
                                    .start = place_of_program(program),
                                    .size = program->size,
                                    .name = xstrdup(program->name),
                                    .ksymbol_type = program->ksymbol_type};
    if (module)
        return (struct name_result){.kind = NAME_MODULE,
                                    .start = place_of_module(module),
                                    .size = module->code_size,
                                    .name = module_path(module, kernel->disk_manager),
                                    .module_id = module->id};
    return (struct name_result){.kind = NAME_UNKNOWN, .start = UNKNOWN_KERNEL_FRAME, .size = 1};
}

static int compare_addresses(const void *left, const void *right)
{
    const struct kernel_address *a = left, *b = right;

    return COMPARE(a->real, b->real) ?: COMPARE(a->stored, b->stored);
}

/* A worker may have stored a frame in the place of code that was gone, which then loses its name.
 */
static void name_addresses(struct kernel_names *kernel, struct name_request *request)
{
    _cleanup_(array_done) ARRAY(uint64_t) misplaced = {0};
    uint64_t start = 0, size = 0, stored_start = 0;
    const struct bpf_program *previous = NULL;

    list_code(kernel);
    array_for_each (address, &request->kernel_addresses)
        modules_want(&kernel->modules, address->real);
    modules_read_wanted(&kernel->modules, kernel->disk_manager);
    array_sort(&request->kernel_addresses, compare_addresses);
    array_for_each (address, &request->kernel_addresses) {
        const struct bpf_program *program = bpf_programs_find(&kernel->programs, address->real,
                                                              address->first_ns, address->last_ns);

        if (program != previous || address->real - start >= size) {
            struct name_result result = look_up_code(kernel, program, address->real, &start);

            previous = program;
            size = result.size;
            stored_start = result.start;
            if (result.kind != NAME_UNKNOWN)
                array_push(&request->answers.list, result);
        }
        if (address->stored != UNKNOWN_KERNEL_FRAME &&
            address->stored - stored_start != address->real - start)
            array_push(&misplaced, address->stored);
    }
    array_for_each (stored, &misplaced)
        array_push(&request->answers.list,
                   (struct name_result){.kind = NAME_UNKNOWN, .start = *stored, .size = 1});
    publish(kernel, NULL);
}

void kernel_names_answer(struct kernel_names *kernel, struct name_request *request)
{
    if (request->wants_kernel_saved) {
        int r = save_kernel(kernel);

        if (r < 0 && r != kernel->last_error)
            log_warning("cannot save the kernel's symbols: %s", error_text(r));
        kernel->last_error = r;
    }
    if (request->kernel_addresses.count)
        name_addresses(kernel, request);
}
