#include "runtimes/hotspot_methods.h"

#include "base/clock.h"
#include "base/text.h"

#include <ctype.h>

#define SYMBOL_MAX_BYTES 512
#define LINE_TABLE_MAX_BYTES (16 * KiB)
#define COUNTERS_MAX_BYTES (256 * KiB)
#define LOADER_MAX_BYTES 192
#define HAS_LINE_TABLE 1
#define LINE_ESCAPE 0xff

/* The format of the JVM's performance counters, which jstat reads too. */
struct counters_head {
    uint8_t magic[8];
    uint32_t used, overflow;
    uint64_t modified;
    uint32_t first, count;
};

struct counter_entry {
    uint32_t size, name, vector_length;
    uint8_t type, flags, units, variability;
    uint32_t value;
};

static void note_counter(struct hotspot_methods *methods, const char *name, uint64_t address)
{
    if (streq(name, "java.cls.unloadedClasses"))
        methods->unloads.addresses[0] = address;
    /* Number 0 is the young generation's collector, which frees no code. */
    else if (streq(name, "sun.gc.collector.1.invocations"))
        methods->collections.addresses[0] = address;
    else if (streq(name, "sun.gc.collector.2.invocations"))
        methods->collections.addresses[1] = address;
    else if (streq(name, "sun.rt.safepoints"))
        methods->safepoints.addresses[0] = address;
}

static void find_counters(struct hotspot_methods *methods, struct runtime_process *process)
{
    uint64_t start = hotspot_peek(process, methods->layout->statics.counters, 8);
    struct counter_entry entry;
    struct counters_head head;

    if (!start || !runtime_read(process, start, &head, sizeof(head)) ||
        head.used > COUNTERS_MAX_BYTES)
        return;

    _cleanup_free_ char *bytes = xcalloc(head.used + 1, 1);
    if (!runtime_read(process, start, bytes, head.used))
        return;
    for (uint64_t at = head.first; at + sizeof(entry) <= head.used; at += entry.size) {
        memcpy(&entry, bytes + at, sizeof(entry));
        if (entry.size < sizeof(entry) || at + entry.name >= head.used)
            return;
        note_counter(methods, bytes + at + entry.name, start + at + entry.value);
    }
}

void hotspot_counter_read(struct hotspot_counter *counter, struct runtime_process *process)
{
    bool is_kept = counter->addresses[0] || counter->addresses[1];
    uint64_t sum = 0, value;

    for (size_t i = 0; i < ARRAY_SIZE(counter->addresses); i++) {
        if (!counter->addresses[i])
            continue;
        if (!runtime_read(process, counter->addresses[i], &value, sizeof(value)))
            return;
        sum += value;
    }
    if (!is_kept || sum != counter->value) {
        uint64_t rise = is_kept && counter->was_read ? sum - counter->value : UINT64_MAX;
        uint64_t now_ns = monotonic_ns();

        counter->within_two_since_ns = rise == 1   ? counter->within_one_since_ns
                                       : rise == 2 ? counter->steady_since_ns
                                                   : now_ns;
        counter->within_one_since_ns = rise == 1 ? counter->steady_since_ns : now_ns;
        counter->value = sum;
        counter->steady_since_ns = now_ns;
        counter->has_changed = counter->was_read;
    }
    counter->was_read = true;
}

void hotspot_methods_init(struct hotspot_methods *methods, struct runtime_process *process,
                          const struct hotspot_layout *layout)
{
    *methods = (struct hotspot_methods){.process = process, .layout = layout};
    methods->permanent_loaders[0] = runtime_read_word(
        process, runtime_read_word(process, layout->statics.object_class) + layout->klass.loader);
    find_counters(methods, process);
}

void hotspot_methods_done(struct hotspot_methods *methods)
{
    array_for_each (method, &methods->all)
        free(*method);
    array_free(&methods->all);
    map_done(&methods->by_address);
}

uint32_t hotspot_read_number(struct cursor *cursor, unsigned version)
{
    /* Six bits to a byte, until one is below 192. Later versions avoid the byte 0. */
    uint32_t sum = 0, excluded = version >= 21;

    for (unsigned i = 0; i < 5; i++) {
        uint32_t byte = cursor_u8(cursor);

        sum += (byte - excluded) << 6 * i;
        if (byte < 192)
            break;
    }
    return sum;
}

static uint32_t read_difference(struct cursor *cursor, unsigned version)
{
    uint32_t number = hotspot_read_number(cursor, version);

    return number >> 1 ^ -(number & 1);
}

uint64_t hotspot_method_frame(const struct hotspot_method *method, unsigned bci)
{
    struct hotspot_line best = {0};

    /* The table is in the order of the class file, which need not be that of the bytecodes. */
    for (size_t i = 0; i < method->line_count; i++)
        if (method->lines[i].bci <= bci && method->lines[i].bci >= best.bci)
            best = method->lines[i];
    return runtime_frame_at(method->function, best.line);
}

/* Appends to OUT as many of struct hotspot_line. The table follows the bytecodes. */
static void read_lines(const struct hotspot_layout *layout, struct runtime_process *process,
                       const uint8_t *header, uint64_t address, struct buffer *out)
{
    uint64_t start = layout->constant.size + hotspot_field(header, layout->constant.code_size, 2);
    uint64_t end = 8 * hotspot_field(header, layout->constant.words, 4);
    uint8_t table[LINE_TABLE_MAX_BYTES], byte;
    struct hotspot_line line = {0};

    if (!(hotspot_field(header, layout->constant.flags, 2) & HAS_LINE_TABLE) || end <= start)
        return;

    struct cursor cursor = cursor_over(table, MIN(end - start, sizeof(table)));
    if (!runtime_read(process, address + start, table, cursor.left))
        return;
    while ((byte = cursor_u8(&cursor))) {
        uint32_t bytecodes = byte / 8U, lines = byte % 8U;

        if (byte == LINE_ESCAPE) {
            bytecodes = read_difference(&cursor, layout->version);
            lines = read_difference(&cursor, layout->version);
        }
        line =
            (struct hotspot_line){(uint16_t)(line.bci + bytecodes), (uint16_t)(line.line + lines)};
        buffer_append(out, &line, sizeof(line));
    }
    /* With a part of the table, later bytecodes would get an earlier line. */
    if (cursor.overrun)
        out->size = sizeof(struct hotspot_method);
}

/* The JVM writes a character beyond 16 bits as two halves of three bytes each. UTF-8 has four. */
static void join_surrogates(char *text)
{
    for (uint8_t *at = (uint8_t *)text; (at = (uint8_t *)strchr((char *)at, 0xed)); at++) {
        if (strnlen((char *)at, 6) < 6 || at[1] >> 4 != 0xa || at[3] != 0xed || at[4] >> 4 != 0xb)
            continue;

        unsigned point = 0x10000 + ((at[1] & 15U) << 16 | (at[2] & 63U) << 10 | (at[4] & 15U) << 6 |
                                    (at[5] & 63U));
        at[0] = (uint8_t)(0xf0 | point >> 18);
        for (unsigned i = 1; i < 4; i++)
            at[i] = 0x80 | (point >> (18 - 6 * i) & 63);
        memmove(at + 4, at + 6, strlen((char *)at + 6) + 1);
    }
}

/* OUT has room for SYMBOL_MAX_BYTES and a NUL. */
static bool read_symbol(const struct hotspot_layout *layout, struct runtime_process *process,
                        uint64_t pointer, char *out)
{
    uint64_t address = hotspot_peek(process, pointer, 8) & ~1ULL;
    size_t length = address ? hotspot_peek(process, address + layout->symbol.length, 2) : 0;

    length = MIN(length, SYMBOL_MAX_BYTES);
    out[length] = 0;
    if (!length || !runtime_read(process, address + layout->symbol.text, out, length) ||
        strlen(out) != length)
        return false;
    join_surrogates(out);
    return true;
}

/*
 * Cuts what differs between runs from the name of a class that the JVM has made: the address in
 * "Main$$Lambda$14+0x00007f20", and the serial number before it.
 */
static void drop_serial_numbers(char *name)
{
    char *address = strstr(name, "+0x"), *lambda = strstr(name, "$$Lambda$");

    if (address)
        *address = 0;
    if (lambda && isdigit((unsigned char)lambda[strlen("$$Lambda$")]))
        lambda[strlen("$$Lambda")] = 0;
}

/* The field that holds a loader's name is not in the JVM's tables, so each word is tried. */
static bool is_platform_loader(const struct hotspot_methods *methods, uint64_t loader)
{
    char name[SYMBOL_MAX_BYTES + 1];

    for (uint64_t at = 0; at < LOADER_MAX_BYTES; at += 8)
        if (read_symbol(methods->layout, methods->process, loader + at, name) &&
            streq(name, "'platform'"))
            return true;
    return false;
}

/*
 * The JVM lists its loaders from the newest to the boot loader. The two before that are the
 * platform and application loaders, unless the first is never used. An unloaded one is in another
 * list.
 */
static bool is_permanent(struct hotspot_methods *methods, uint64_t klass)
{
    const struct hotspot_layout *layout = methods->layout;
    uint64_t loader = runtime_read_word(methods->process, klass + layout->klass.loader), older;
    uint64_t *known = methods->permanent_loaders;

    if (!loader || !known[0])
        return false;
    if (loader == known[0] || loader == known[1] || loader == known[2])
        return true;
    older = runtime_read_word(methods->process, loader + layout->klass.older_loader);
    if (older == known[0])
        known[1] = loader;
    else if (!known[2] && older &&
             runtime_read_word(methods->process, older + layout->klass.older_loader) == known[0] &&
             (is_platform_loader(methods, older) || is_platform_loader(methods, loader)))
        known[2] = loader;
    return loader == known[1] || loader == known[2];
}

/* Completes METHOD. */
static bool read_names(struct hotspot_methods *methods, struct hotspot_method *method)
{
    const struct hotspot_layout *layout = methods->layout;
    struct runtime_process *process = methods->process;
    char class_name[SYMBOL_MAX_BYTES + 1], name[SYMBOL_MAX_BYTES + 1], source[SYMBOL_MAX_BYTES + 1];
    char whole_name[RUNTIME_NAME_MAX], file[RUNTIME_NAME_MAX] = "";
    uint64_t constants = method->pool + layout->pool.size;
    uint8_t pool[HOTSPOT_HEADER_MAX] = {0};

    if (!runtime_read(process, method->pool, pool, layout->pool.size))
        return false;

    uint64_t klass = hotspot_field(pool, layout->pool.holder, 8);
    uint64_t source_index = layout->version >= 17
                                ? hotspot_field(pool, layout->pool.source_index, 2)
                                : hotspot_peek(process, klass + layout->klass.source_index, 2);
    if (!read_symbol(layout, process, klass + layout->klass.name, class_name) ||
        !read_symbol(layout, process, constants + 8ULL * method->name_index, name))
        return false;
    drop_serial_numbers(class_name);
    if (source_index && read_symbol(layout, process, constants + 8 * source_index, source)) {
        const char *slash = strrchr(class_name, '/');

        text_format(file, sizeof(file), "%.*s%s", slash ? (int)(slash + 1 - class_name) : 0,
                    class_name, source);
    }
    for (char *slash = class_name; (slash = strchr(slash, '/'));)
        *slash = '.';
    text_format(whole_name, sizeof(whole_name), "%s.%s", class_name, name);
    method->function = runtime_function(process, whole_name, file);
    method->cache = hotspot_field(pool, layout->pool.cache, 8);
    method->is_permanent = is_permanent(methods, klass);
    return true;
}

struct hotspot_method *hotspot_methods_known(const struct hotspot_methods *methods,
                                             uint64_t address)
{
    return map_get(&methods->by_address, address);
}

static bool is_laid_out_alike(const struct hotspot_method *a, const struct hotspot_method *b)
{
    return a->constant == b->constant && a->pool == b->pool && a->name_index == b->name_index &&
           a->code_size == b->code_size;
}

static bool is_described_alike(const struct hotspot_method *a, const struct hotspot_method *b)
{
    return a->function == b->function && a->cache == b->cache && a->line_count == b->line_count &&
           memcmp(a->lines, b->lines, a->line_count * sizeof(*a->lines)) == 0;
}

struct hotspot_method *hotspot_methods_read(struct hotspot_methods *methods, uint64_t address)
{
    struct runtime_process *process = methods->process;
    const struct hotspot_layout *layout = methods->layout;
    struct hotspot_method *known = hotspot_methods_known(methods, address);
    struct hotspot_method head = {.checked_ns = monotonic_ns()};
    _cleanup_(buffer_done) struct buffer out = {0};
    uint8_t header[HOTSPOT_HEADER_MAX] = {0};

    head.constant = hotspot_peek(process, address + layout->method.constant, 8);
    if (!head.constant || !runtime_read(process, head.constant, header, layout->constant.size))
        return NULL;
    head.pool = hotspot_field(header, layout->constant.pool, 8);
    head.name_index = (uint16_t)hotspot_field(header, layout->constant.name_index, 2);
    head.code_size = (uint16_t)hotspot_field(header, layout->constant.code_size, 2);
    if (known && !is_laid_out_alike(known, &head))
        known = NULL;
    if (known && known->is_permanent && known->ran_ns) {
        known->checked_ns = head.checked_ns;
        return known;
    }
    if (!read_names(methods, &head))
        return NULL;
    buffer_append_zeros(&out, sizeof(head));
    read_lines(layout, process, header, head.constant, &out);
    head.line_count = (uint16_t)((out.size - sizeof(head)) / sizeof(struct hotspot_line));
    memcpy(out.data, &head, sizeof(head));
    /* The lines too, since the class may have been half loaded the last time. */
    if (known && is_described_alike(known, (const struct hotspot_method *)out.data)) {
        known->checked_ns = head.checked_ns;
        return known;
    }

    struct hotspot_method *method = xmemdup(out.data, out.size);
    hotspot_counter_read(&methods->unloads, process);
    if (!method->is_permanent || methods->unloads.has_changed)
        method->since_ns = methods->unloads.steady_since_ns;
    map_put(&methods->by_address, address, method);
    array_push(&methods->all, method);
    methods->bytes += out.size + 2 * sizeof(struct map_slot) + 4 * sizeof(void *);
    return method;
}
