#include "runtimes/v8_isolate.h"

#include "base/clock.h"

/* The part of an Isolate that has its roots and the addresses of V8's tables. */
#define TABLES_WORDS 2560
#define LIST_LENGTH 16
#define LIST_ITEMS 24
#define LIST_ITEMS_TRIED 8

#define ROWS_RETRY_NS NS_PER_SEC

/* How long code must have stayed, and how much later it is then believed to have been there. */
#define SETTLED_NS (500 * NS_PER_MS)
#define LAST_MOMENTS_NS (2 * NS_PER_SEC)

/* Above the bound at which the core starts the walker afresh, which it does between samples. */
#define CODE_BYTES_MAX (64 * MiB)

struct entry {
    struct v8_code code;
    /* It was at its address all this time, and longer unless the heap was collected at the end. */
    uint64_t since_ns, until_ns;
    uint64_t closure; /* that it last ran for */
    uint64_t rows_tried_ns;
};

/* In order of address. */
typedef ARRAY(struct entry *) entry_list;

static size_t entry_bytes(const struct entry *entry)
{
    return sizeof(*entry) + 2 * sizeof(void *) + v8_code_bytes(&entry->code);
}

static void free_entry(struct v8_isolate *isolate, struct entry *entry)
{
    if (!entry)
        return;
    isolate->code_bytes -= entry_bytes(entry);
    v8_code_done(&entry->code);
    free(entry);
}

struct v8_isolate *v8_isolate_new(struct runtime_process *process, const struct v8_layout *layout,
                                  uint64_t heap)
{
    _cleanup_free_ struct v8_isolate *isolate = xnew(struct v8_isolate);

    isolate->functions.heap = &isolate->heap;
    return v8_heap_open(&isolate->heap, process, layout, heap) ? take_ptr(&isolate) : NULL;
}

void v8_isolate_free(struct v8_isolate *isolate)
{
    if (!isolate)
        return;
    map_for_each (slot, &isolate->bytecodes)
        free_entry(isolate, slot->value);
    map_for_each (slot, &isolate->pages) {
        entry_list *list = slot->value;

        array_for_each (entry, list)
            free_entry(isolate, *entry);
        array_free(list);
        free(list);
    }
    map_done(&isolate->bytecodes);
    map_done(&isolate->pages);
    v8_functions_done(&isolate->functions);
    free(isolate);
}

size_t v8_isolate_bytes(const struct v8_isolate *isolate)
{
    return sizeof(*isolate) + isolate->code_bytes + v8_functions_bytes(&isolate->functions) +
           (isolate->bytecodes.capacity + 2 * isolate->pages.capacity) * sizeof(struct map_slot);
}

/* Two tables whose places in an Isolate change with every release, and are known by their contents
 */

static bool is_script_list(struct v8_heap *heap, uint64_t list)
{
    if (v8_type(heap, list) != heap->layout->types.weak_array_list)
        return false;

    int32_t count = v8_int(v8_field(heap, list, LIST_LENGTH));
    for (int32_t i = 0; i < MIN(count, LIST_ITEMS_TRIED); i++)
        if (v8_type(heap, v8_strong(v8_field(heap, list, LIST_ITEMS + 8ULL * (uint32_t)i))) ==
            heap->layout->types.script)
            return true;
    return false;
}

/* The prefixes come first, and then bytecodes with no operand, one, two and three. */
static void read_sizes(struct v8_heap *heap, uint64_t address, struct v8_bytecode_sizes *ret)
{
    static const uint8_t plain[] = {1, 1, 1, 1, 1, 2, 3, 4}, wide[] = {1, 1, 1, 1, 1, 3, 5, 7};
    const uint8_t *second;

    if (runtime_read_word(heap->process, address) != v8_word_in(plain, 0) ||
        !runtime_read(heap->process, address, ret->sizes, sizeof(ret->sizes)))
        return;
    second = memmem(ret->sizes, 256, wide, sizeof(wide));
    ret->count = second ? (size_t)(second - ret->sizes) : 0;
}

static void find_tables(struct v8_isolate *isolate)
{
    _cleanup_free_ uint64_t *words = xcalloc(TABLES_WORDS, sizeof(*words));
    struct v8_heap *heap = &isolate->heap;
    uint64_t *root = &isolate->functions.script_list_root;

    isolate->has_tables = true;
    runtime_read(heap->process, heap->isolate, words, TABLES_WORDS * sizeof(*words));
    v8_heap_begin_pass(heap);
    for (size_t i = 0; i < TABLES_WORDS && !(*root && isolate->sizes.count); i++) {
        if (!*root && is_script_list(heap, words[i]))
            *root = heap->isolate + 8 * i;
        if (*root && words[i] % 8 != 1)
            read_sizes(heap, words[i], &isolate->sizes);
    }
    v8_heap_end_pass(heap);
}

/* The cache */

/* How many of them start at or before ADDRESS. */
static size_t count_before(const entry_list *list, uint64_t address)
{
    size_t low = 0, high = list ? list->count : 0;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (list->items[middle]->code.id.start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Code that is longer than a page has pages of its own, and an entry in each that was sampled. */
static struct entry *find_entry(const struct v8_isolate *isolate, uint64_t address)
{
    const entry_list *list = map_get(&isolate->pages, address / V8_PAGE_BYTES);
    size_t count = count_before(list, address);
    struct entry *entry = count ? list->items[count - 1] : NULL;

    return entry && address - entry->code.id.start < entry->code.id.size ? entry : NULL;
}

const struct v8_code *v8_isolate_last_code(const struct v8_isolate *isolate, uint64_t address)
{
    const struct entry *entry = find_entry(isolate, address);

    return entry ? &entry->code : NULL;
}

/* In place of those that it overlaps. */
static void put_entry(struct v8_isolate *isolate, uint64_t address, struct entry *entry)
{
    const struct v8_code_id *id = &entry->code.id;
    entry_list *list;

    isolate->code_bytes += entry_bytes(entry);
    if (id->kind == V8_CODE_BYTECODE) {
        free_entry(isolate, map_put(&isolate->bytecodes, id->start, entry));
        return;
    }
    list = map_get(&isolate->pages, address / V8_PAGE_BYTES);
    if (!list)
        map_put(&isolate->pages, address / V8_PAGE_BYTES, list = xnew(entry_list));

    size_t end = count_before(list, id->start + id->size - 1), first = end;
    while (first &&
           list->items[first - 1]->code.id.start + list->items[first - 1]->code.id.size > id->start)
        free_entry(isolate, list->items[--first]);
    array_reserve(list, list->count + 1);
    memmove(list->items + first + 1, list->items + end, (list->count - end) * sizeof(entry));
    list->items[first] = entry;
    list->count += first + 1 - end;
}

/* Looking up */

struct lookup {
    struct v8_isolate *isolate;
    uint64_t address;
    bool is_bytecode;
    const struct v8_clues *clues;
};

static bool was_there(struct v8_heap *heap, struct entry *entry, uint64_t time_ns)
{
    if (time_ns > entry->until_ns && time_ns > heap->checked_ns)
        v8_heap_check(heap);
    if (heap->collected_ns < entry->until_ns)
        entry->until_ns = MAX(entry->until_ns, heap->checked_ns);
    return entry->since_ns <= time_ns && time_ns <= entry->until_ns;
}

/* A new function may have its code and its closure just where a freed one had, but not its script.
 */
static bool is_vouched_for(const struct lookup *lookup, const struct v8_code_id *id)
{
    struct v8_functions *functions = &lookup->isolate->functions;
    const struct v8_clues *clues = lookup->clues;
    struct v8_function_id found;

    if (id->kind >= V8_CODE_REGEXP || !v8_had_script(functions, id->function, clues->time_ns))
        return false;
    return (v8_function_id_of(functions, v8_shared_of_vector(functions, clues->feedback_vector),
                              &found) &&
            v8_same_function(found, id->function)) ||
           (v8_function_id_of(functions, v8_shared_of_closure(functions, clues->closure), &found) &&
            v8_same_function(found, id->function));
}

static bool was_there_at_the_end(const struct entry *entry, const struct v8_clues *clues)
{
    return clues->closure && clues->closure == entry->closure &&
           entry->since_ns + SETTLED_NS <= entry->until_ns && entry->since_ns <= clues->time_ns &&
           clues->time_ns < entry->until_ns + LAST_MOMENTS_NS;
}

static bool find_place(const struct lookup *lookup, struct v8_code_place *ret)
{
    struct v8_functions *functions = &lookup->isolate->functions;

    return lookup->is_bytecode ? v8_find_bytecode(functions, lookup->address, lookup->clues, ret)
                               : v8_find_code(functions, lookup->address, lookup->clues, ret);
}

/* NULL if it cannot be read, or may have changed meanwhile. */
static struct entry *read_entry(const struct lookup *lookup, const struct v8_code_place *place)
{
    struct v8_isolate *isolate = lookup->isolate;
    _cleanup_free_ struct entry *entry = xnew(struct entry);
    uint64_t collected_ns = isolate->heap.collected_ns;
    struct v8_code_place again;

    if (isolate->code_bytes > CODE_BYTES_MAX ||
        !v8_code_read(&isolate->functions, place, &isolate->sizes, &entry->code))
        return NULL;
    v8_heap_check(&isolate->heap);
    if (isolate->heap.has_ended ||
        (isolate->heap.collected_ns != collected_ns &&
         !(find_place(lookup, &again) && v8_same_code(&again.id, &place->id) &&
           again.shared == place->shared))) {
        v8_code_done(&entry->code);
        return NULL;
    }
    entry->rows_tried_ns = isolate->heap.checked_ns;
    entry->since_ns = UINT64_MAX;
    put_entry(isolate, lookup->address, entry);
    return take_ptr(&entry);
}

/* KNOWN is the entry for the address, or NULL. */
static struct entry *look_again(const struct lookup *lookup, struct entry *known)
{
    struct v8_heap *heap = &lookup->isolate->heap;
    uint64_t time_ns = lookup->clues->time_ns, before_ns = monotonic_ns();
    struct v8_code_place place;

    if (!lookup->isolate->has_tables)
        find_tables(lookup->isolate);
    if (!find_place(lookup, &place))
        return known && is_vouched_for(lookup, &known->code.id) ? known : NULL;
    v8_heap_check(heap);
    if (heap->has_ended)
        return NULL;

    /* Otherwise it may be the remains of freed code, which the next allocation overwrites. */
    uint64_t collected_ns = heap->collected_ns;
    bool is_live = collected_ns < time_ns;
    bool is_same = known && v8_same_code(&known->code.id, &place.id);
    if (!is_live && !(is_same && known->since_ns <= time_ns) && !is_vouched_for(lookup, &place.id))
        return known && !is_same && is_vouched_for(lookup, &known->code.id) ? known : NULL;

    struct entry *entry = is_same ? known : read_entry(lookup, &place);
    if (!entry)
        return NULL;
    entry->since_ns = MIN(entry->since_ns, MIN(collected_ns, time_ns));
    entry->until_ns = MAX(entry->until_ns, is_live ? before_ns : collected_ns);
    v8_note_script(&lookup->isolate->functions, place.id.function, time_ns);
    return entry;
}

static struct entry *with_rows(const struct lookup *lookup, struct entry *entry)
{
    uint64_t since_ns = entry->since_ns, until_ns = entry->until_ns;
    struct v8_code_place place;
    struct entry *newer;

    entry->rows_tried_ns = lookup->clues->time_ns;
    if (!find_place(lookup, &place) || !v8_same_code(&place.id, &entry->code.id) ||
        !v8_has_positions(&lookup->isolate->functions, place.bytecode) ||
        !(newer = read_entry(lookup, &place)))
        return entry;
    newer->since_ns = since_ns;
    newer->until_ns = until_ns;
    return newer;
}

static const struct v8_code *look_up(const struct lookup *lookup, struct entry *known)
{
    struct v8_heap *heap = &lookup->isolate->heap;
    const struct v8_clues *clues = lookup->clues;
    struct entry *entry = known;

    if (!known || !was_there(heap, known, clues->time_ns)) {
        if (clues->time_ns > heap->checked_ns)
            v8_heap_check(heap);
        if (heap->has_ended)
            return known && was_there_at_the_end(known, clues) ? &known->code : NULL;
        entry = look_again(lookup, known);
    }
    if (!entry)
        return NULL;
    if (entry->code.lacks_rows && clues->time_ns > entry->rows_tried_ns + ROWS_RETRY_NS)
        entry = with_rows(lookup, entry);
    entry->closure = clues->closure ?: entry->closure;
    return &entry->code;
}

const struct v8_code *v8_isolate_bytecode(struct v8_isolate *isolate, uint64_t bytecode,
                                          const struct v8_clues *clues)
{
    return look_up(&(struct lookup){isolate, bytecode, true, clues},
                   map_get(&isolate->bytecodes, bytecode));
}

const struct v8_code *v8_isolate_code(struct v8_isolate *isolate, uint64_t address,
                                      const struct v8_clues *clues)
{
    return look_up(&(struct lookup){isolate, address, false, clues}, find_entry(isolate, address));
}
