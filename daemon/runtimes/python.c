/*
 * CPython 3.9 to 3.14. The offsets are those that each version's headers give on a 64-bit machine.
 * From 3.13 on the runtime publishes most of them, at the start of _PyRuntime.
 */
#include "base/cursor.h"
#include "base/text.h"
#include "runtimes/chain.h"

#include <errno.h>

#define MINOR_FIRST 9
#define MINOR_LAST 14
#define RELEASE_FINAL 0xf

/* In every object, string and bytes object. */
#define OBJECT_TYPE 8
#define OBJECT_LENGTH 16
#define STRING_STATE 32
#define BYTES_DATA 32

#define STRING_KIND(state) ((state) >> 2 & 7)
#define STRING_COMPACT 0x20
#define STRING_ASCII 0x40

/* Generated code has longer tables; it is then named without lines. */
#define LINE_TABLE_MAX_BYTES (256 * KiB)

#define INSTRUCTION_BYTES 2
#define NO_LINE 0x80

/* The owner of the frame that marks a call of the interpreter from C. */
#define OWNED_BY_ENTRY 3

struct offsets {
    uint16_t interpreters, interpreter_next, interpreter_threads;
    uint16_t thread_next, thread_id, thread_frame, thread_frame_link;
    uint16_t frame_previous, frame_code, frame_position, frame_flags;
    uint16_t code_name, code_file, code_lines, code_first_line, code_version, code_instructions;
    uint16_t ascii_data, wide_data;
};

/* clang-format off */
static const struct offsets offsets_by_minor[MINOR_LAST + 1] = {
    /*      interpreter  thread                  frame            code                          string */
    [9] =  {32, 0, 8,    8, 176, 24, CHAIN_NONE, 24, 32, 104, 0,  112, 104, 120, 40, 40, 0,     48, 72},
    [10] = {32, 0, 8,    8, 176, 24, CHAIN_NONE, 24, 32, 96, 0,   112, 104, 120, 40, 40, 0,     48, 72},
    [11] = {40, 0, 16,   8, 152, 56, 8,          48, 32, 56, 68,  128, 112, 136, 72, 72, 184,   48, 72},
    [12] = {40, 0, 72,   8, 136, 56, 0,          8, 0, 56, 70,    128, 112, 136, 68, 92, 192,   40, 56},
    [13] = {.thread_frame_link = CHAIN_NONE, .code_version = 92, .ascii_data = 40, .wide_data = 56},
    [14] = {.thread_frame_link = CHAIN_NONE, .code_version = 92, .ascii_data = 40, .wide_data = 56},
};
/* clang-format on */

#define PUBLISHED_BYTES 392
#define PUBLISHED_COOKIE "xdebugpy"
#define PUBLISHED_FREE_THREADED 16

/* Where _Py_DebugOffsets has each offset, in 3.13 and in 3.14. */
static const struct {
    size_t member;
    uint16_t at[2];
} published[] = {
    {offsetof(struct offsets, interpreters), {40, 40}},
    {offsetof(struct offsets, interpreter_next), {64, 64}},
    {offsetof(struct offsets, interpreter_threads), {72, 72}},
    {offsetof(struct offsets, thread_next), {168, 192}},
    {offsetof(struct offsets, thread_frame), {184, 208}},
    {offsetof(struct offsets, thread_id), {192, 216}},
    {offsetof(struct offsets, frame_previous), {232, 256}},
    {offsetof(struct offsets, frame_code), {240, 264}},
    {offsetof(struct offsets, frame_position), {248, 272}},
    {offsetof(struct offsets, frame_flags), {264, 288}},
    {offsetof(struct offsets, code_file), {280, 320}},
    {offsetof(struct offsets, code_name), {296, 336}},
    {offsetof(struct offsets, code_lines), {304, 344}},
    {offsetof(struct offsets, code_first_line), {312, 352}},
    {offsetof(struct offsets, code_instructions), {344, 384}},
};

/* Addresses are without the bias. */
struct layout {
    unsigned minor;
    struct offsets offsets;
    uint64_t runtime, runtime_size, code_type, string_type, bytes_type;
    struct runtime_symbol loop[CHAIN_LOOP_PARTS];
};

struct python {
    struct runtime_process *process;
    const struct layout *layout;
    uint64_t bias;
};

/* As PY_VERSION_HEX. Before 3.11 it is not exported, and the functions of each version tell. */
static uint32_t find_version(struct runtime_process *process, const struct runtime_binary *binary,
                             struct runtime_build *build)
{
    static const struct {
        const char *symbol;
        uint8_t major, minor;
    } firsts[] = {
        {"Py_NewRef", 3, 10}, {"PyCMethod_New", 3, 9}, {"PyConfig_Read", 3, 8},
        {"_PyRuntime", 3, 7}, {"PyOS_FSPath", 3, 6},   {"PyCapsule_New", 2, 7},
    };
    uint64_t address = runtime_symbol(process, binary, "Py_Version").address;
    uint32_t version = (uint32_t)runtime_read_word(process, address);

    if (address) {
        text_format(build->version, sizeof(build->version), "%u.%u.%u%s", version >> 24,
                    version >> 16 & 0xff, version >> 8 & 0xff,
                    (version >> 4 & 0xf) == RELEASE_FINAL ? "" : " (pre-release)");
        return version;
    }
    for (size_t i = 0; i < ARRAY_SIZE(firsts); i++) {
        if (!runtime_symbol(process, binary, firsts[i].symbol).address)
            continue;
        if (firsts[i].major == 2)
            text_copy(build->version, sizeof(build->version), "before 3.6");
        else
            text_format(build->version, sizeof(build->version), "3.%u", firsts[i].minor);
        return (uint32_t)firsts[i].major << 24 | (uint32_t)firsts[i].minor << 16 |
               RELEASE_FINAL << 4;
    }
    return 0;
}

static int read_published(struct runtime_process *process, uint64_t runtime, struct layout *layout,
                          struct runtime_build *build)
{
    uint64_t words[PUBLISHED_BYTES / sizeof(uint64_t)];
    size_t length = strlen(build->version);

    if (!runtime_read(process, runtime, words, sizeof(words)))
        return -EAGAIN;
    if (memcmp(words, PUBLISHED_COOKIE, sizeof(words[0])) != 0)
        return -ENOTSUP;
    if (words[PUBLISHED_FREE_THREADED / sizeof(uint64_t)]) {
        text_copy(build->version + length, sizeof(build->version) - length, " (free-threaded)");
        return -ENOTSUP;
    }
    for (size_t i = 0; i < ARRAY_SIZE(published); i++) {
        uint64_t value = words[published[i].at[layout->minor - 13] / sizeof(uint64_t)];
        bool is_in_object = published[i].member >= offsetof(struct offsets, frame_previous);

        if (value >= (is_in_object ? CHAIN_OBJECT_BYTES - 2 * sizeof(uint64_t) : CHAIN_NONE))
            return -ENOTSUP;
        memcpy((char *)&layout->offsets + published[i].member, &(uint16_t){(uint16_t)value},
               sizeof(uint16_t));
    }
    return 0;
}

static int load(struct runtime_process *process, const struct runtime_binary *binary,
                struct runtime_build *build)
{
    struct layout *layout = build->layout = xnew(struct layout);
    uint32_t version = find_version(process, binary, build);
    struct runtime_symbol loop = runtime_symbol(process, binary, "_PyEval_EvalFrameDefault");
    const struct {
        const char *name;
        uint64_t *address;
    } symbols[] = {{"_PyRuntime", &layout->runtime},
                   {"PyCode_Type", &layout->code_type},
                   {"PyUnicode_Type", &layout->string_type},
                   {"PyBytes_Type", &layout->bytes_type}};

    layout->minor = version >> 16 & 0xff;
    if (version >> 24 != 3 || layout->minor < MINOR_FIRST || layout->minor > MINOR_LAST ||
        (version >> 4 & 0xf) != RELEASE_FINAL || !loop.address)
        return -ENOTSUP;
    for (size_t i = 0; i < ARRAY_SIZE(symbols); i++) {
        uint64_t address = runtime_symbol(process, binary, symbols[i].name).address;

        if (!address)
            return -ENOTSUP;
        *symbols[i].address = address - binary->bias;
    }
    layout->runtime_size = runtime_symbol(process, binary, "_PyRuntime").size;
    layout->offsets = offsets_by_minor[layout->minor];
    chain_find_loop(process, binary, loop, layout->loop);
    for (size_t i = 0; i < CHAIN_LOOP_PARTS; i++)
        layout->loop[i].address -= binary->bias;
    return layout->minor < 13
               ? 0
               : read_published(process, layout->runtime + binary->bias, layout, build);
}

static int attach(struct runtime_process *process, const struct runtime_binary *binary,
                  const void *layout, void **ret_state)
{
    *ret_state = xmemdup(&(struct python){process, layout, binary->bias}, sizeof(struct python));
    return 0;
}

static uint16_t code_bytes(const struct offsets *at)
{
    return (uint16_t)(MAX(MAX(at->code_name, at->code_file),
                          MAX(MAX(at->code_lines, at->code_first_line), at->code_version)) +
                      sizeof(uint64_t));
}

static void locate(void *state, struct runtime_chain *ret)
{
    const struct python *python = state;
    const struct layout *layout = python->layout;
    const struct offsets *at = &layout->offsets;
    struct chain_text name = {at->code_name, OBJECT_LENGTH, at->ascii_data,
                              STRING_STATE,  STRING_ASCII,  at->wide_data};
    struct chain_text file = name;

    file.pointer = at->code_file;
    *ret = (struct runtime_chain){
        .layout = {
            .root = python->bias + layout->runtime + at->interpreters,
            .interpreter_next = at->interpreter_next,
            .interpreter_threads = at->interpreter_threads,
            .thread_next = at->thread_next,
            .thread_id = at->thread_id,
            .thread_frame = at->thread_frame,
            .thread_frame_link = at->thread_frame_link,
            .frame_bytes = (uint16_t)MAX(MAX(at->frame_previous, at->frame_code) + 8,
                                         MAX(at->frame_position + 4, at->frame_flags + 1)),
            .frame_previous = at->frame_previous,
            .frame_code = at->frame_code,
            .frame_position = at->frame_position,
            .frame_flags = at->frame_flags,
            .marker_mask = layout->minor >= 12 ? 0xff : 0,
            .marker_flags = OWNED_BY_ENTRY,
            .code_mask = ~7ULL, /* 3.14 tags the pointer */
            .code_bytes = code_bytes(at),
            .code_words = {OBJECT_TYPE, OBJECT_TYPE + 4, at->code_first_line, at->code_version},
            .texts = {name, file, {at->code_lines, OBJECT_LENGTH, BYTES_DATA, 0, 0, 0}},
        }};
    /* The GIL's mutex and conditions are part of _PyRuntime. Other locks are allocated. */
    ret->lock = (struct runtime_symbol){python->bias + layout->runtime, layout->runtime_size};
    ret->lock_name = "[waiting for the GIL]";
    /* Before 3.11, each frame has a call of its own. In 3.11 a flag says which do. */
    ret->entry_mask = layout->minor >= 11 ? 0xff : 0;
    ret->entry_flags = layout->minor >= 12 ? OWNED_BY_ENTRY : layout->minor == 11;
    for (size_t i = 0; i < CHAIN_LOOP_PARTS; i++)
        ret->loop[i] =
            (struct runtime_symbol){layout->loop[i].address + python->bias, layout->loop[i].size};
}

static uint64_t word_in(const uint8_t *object, size_t offset)
{
    uint64_t word;

    memcpy(&word, object + offset, sizeof(word));
    return word;
}

static void append_character(struct buffer *out, uint32_t character)
{
    unsigned more = character < 0x80 ? 0 : character < 0x800 ? 1 : character < 0x10000 ? 2 : 3;

    /* This is how Python keeps a byte of a path that is no UTF-8. */
    if (character >= 0xdc80 && character <= 0xdcff)
        more = 0;
    buffer_u8(out, (uint8_t)(more ? 0xff80 >> more | character >> 6 * more : character));
    while (more--)
        buffer_u8(out, 0x80 | (character >> 6 * more & 0x3f));
}

/* Appends UTF-8. False unless ADDRESS holds a plain string. */
static bool read_string(const struct python *python, uint64_t address, struct buffer *out)
{
    const struct offsets *at = &python->layout->offsets;
    uint8_t head[STRING_STATE + 1], data[4 * RUNTIME_NAME_MAX];
    size_t length, width;

    if (!runtime_read(python->process, address, head, sizeof(head)) ||
        word_in(head, OBJECT_TYPE) != python->bias + python->layout->string_type)
        return false;
    length = MIN(word_in(head, OBJECT_LENGTH), RUNTIME_NAME_MAX);
    width = STRING_KIND(head[STRING_STATE]);
    address += head[STRING_STATE] & STRING_ASCII ? at->ascii_data : at->wide_data;
    if (!(head[STRING_STATE] & STRING_COMPACT) || (width != 1 && width != 2 && width != 4) ||
        !runtime_read(python->process, address, data, length * width))
        return false;
    for (size_t i = 0; i < length; i++) {
        uint32_t character = 0;

        memcpy(&character, data + i * width, width);
        if (!character || character > 0x10ffff)
            return false;
        append_character(out, character);
    }
    return true;
}

/* Lines are summed without a sign, so that a corrupt table cannot overflow them. */
static void add_line(struct code_description *out, uint32_t position, uint32_t line)
{
    if (!out->lines.count || array_last(&out->lines)->line != (int32_t)line)
        array_push(&out->lines, (struct code_line){position, (int32_t)line});
}

static uint32_t signed_byte(uint8_t byte)
{
    return (byte ^ 0x80U) - 0x80U;
}

/* 3.9: pairs of steps in the bytes and the line, after which that line begins. */
static void decode_steps(struct cursor table, uint32_t line, struct code_description *out)
{
    uint32_t position = 0;

    add_line(out, position, line);
    while (table.left >= 2) {
        position += cursor_u8(&table);
        line += signed_byte(cursor_u8(&table));
        add_line(out, position, line);
    }
}

/* 3.10: pairs of a length in bytes and a step in the line. Its frames count instructions. */
static void decode_ranges(struct cursor table, uint32_t line, struct code_description *out)
{
    for (uint32_t position = 0; table.left >= 2;) {
        uint8_t length = cursor_u8(&table);
        uint8_t step = cursor_u8(&table);

        line += step == NO_LINE ? 0 : signed_byte(step);
        if (length)
            add_line(out, position / INSTRUCTION_BYTES, step == NO_LINE ? 0 : line);
        position += length;
    }
}

/* Six bits in each byte, lowest first. The lowest of all is the sign. */
static uint32_t take_step(struct cursor *table)
{
    uint32_t value = 0;
    uint8_t byte = 0x40;

    for (unsigned shift = 0; byte & 0x40 && shift < 32; shift += 6) {
        byte = cursor_u8(table);
        value |= (byte & 0x3fU) << shift;
    }
    return value & 1 ? -(value >> 1) : value >> 1;
}

enum location_form {
    LOCATION_ONE_LINE = 10, /* to 12, which steps by two lines */
    LOCATION_NO_COLUMNS = 13,
    LOCATION_LONG,
    LOCATION_NONE,
};

/* 3.11 on: only the first byte of an entry has its top bit set, then its form and its length. */
static void decode_locations(struct cursor table, uint32_t line, struct code_description *out)
{
    uint32_t position = 0;

    while (table.left) {
        uint8_t first = cursor_u8(&table);
        unsigned form = first >> 3 & 15;

        if (!(first & 0x80))
            continue;
        if (form == LOCATION_NO_COLUMNS || form == LOCATION_LONG)
            line += take_step(&table);
        else if (form > LOCATION_ONE_LINE && form < LOCATION_NO_COLUMNS)
            line += form - LOCATION_ONE_LINE;
        add_line(out, position, form == LOCATION_NONE ? 0 : line);
        position += ((first & 7U) + 1) * INSTRUCTION_BYTES;
    }
    add_line(out, position, 0);
}

static void read_lines(const struct python *python, uint64_t address, uint32_t first_line,
                       struct code_description *out)
{
    unsigned minor = python->layout->minor;
    _cleanup_free_ uint8_t *table = NULL;
    uint8_t head[BYTES_DATA];
    uint64_t size;

    runtime_read(python->process, address, head, sizeof(head));
    size = word_in(head, OBJECT_LENGTH);
    if (word_in(head, OBJECT_TYPE) != python->bias + python->layout->bytes_type ||
        size > LINE_TABLE_MAX_BYTES)
        return;
    table = xmalloc(size + 1);
    if (!runtime_read(python->process, address + BYTES_DATA, table, size))
        return;
    /* For a frame that has yet to run its first instruction. */
    out->line = (int32_t)first_line;
    (minor == 9    ? decode_steps
     : minor == 10 ? decode_ranges
                   : decode_locations)(cursor_over(table, size), first_line, out);
}

static void describe(void *state, uint64_t code, struct code_description *ret)
{
    const struct python *python = state;
    const struct offsets *at = &python->layout->offsets;
    _cleanup_(buffer_done) struct buffer name = {0}, file = {0};
    uint8_t object[CHAIN_OBJECT_BYTES];

    if (!runtime_read(python->process, code, object, code_bytes(at)) ||
        word_in(object, OBJECT_TYPE) != python->bias + python->layout->code_type ||
        !read_string(python, word_in(object, at->code_name), &name) ||
        !read_string(python, word_in(object, at->code_file), &file))
        return;
    ret->function = runtime_function(python->process, buffer_text(&name), buffer_text(&file));
    /* From 3.13 on, a frame that checks the result of __init__ stands under it. */
    ret->is_hidden = streq(buffer_text(&name), "__init__") && streq(buffer_text(&file), "__init__");
    ret->origin = at->code_instructions ? (uint32_t)(code + at->code_instructions) : 0;
    read_lines(python, word_in(object, at->code_lines),
               (uint32_t)word_in(object, at->code_first_line), ret);
}

const struct runtime_walker python_walker = {
    .name = "CPython",
    .language = LANGUAGE_PYTHON,
    .symbol = "PyEval_EvalFrameEx",
    .file_names = (const char *const[]){"python", "libpython", "platform-python", NULL},
    .load = load,
    .attach = attach,
    .detach = free,
    .locate = locate,
    .describe = describe,
};
