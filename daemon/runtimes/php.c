/* PHP without thread safety. The offsets are those that each version's headers give. */
#include "base/text.h"
#include "runtimes/chain.h"

#include <errno.h>

/* HashTable, zend_module_entry, zend_string and zend_class_entry */
#define TABLE_DATA 16
#define TABLE_USED 24
#define MODULE_API 4
#define MODULE_VERSION 88
#define STRING_TYPE 4
#define STRING_LENGTH 16
#define STRING_DATA 24
#define TYPE_STRING 6
#define CLASS_NAME 8

/* zend_execute_data. ZEND_CALL_TOP is in the third byte of its flags. */
#define FRAME_INSTRUCTION 0
#define FRAME_FUNCTION 24
#define FRAME_FLAGS 42
#define FRAME_PREVIOUS 48
#define FRAME_IS_TOP 2

/* zend_function, and zend_op */
#define FUNCTION_NAME 8
#define FUNCTION_CLASS 16
#define FUNCTION_BUILTIN_BYTES 24
#define INSTRUCTION_BYTES 32
#define INSTRUCTION_LINE 24

enum function_type {
    FUNCTION_BUILTIN = 1,
    FUNCTION_USER = 2,
    FUNCTION_EVALUATED = 4,
};

static const struct offsets {
    uint32_t api;
    uint16_t current_frame;
    uint16_t instruction_count, instructions, file, first_line;
} offsets_by_api[] = {
    {20220829, 488, 80, 88, 152, 160},  /* 8.2 */
    {20240924, 488, 96, 104, 168, 176}, /* 8.4 */
};

/* Addresses are without the bias. */
struct layout {
    const struct offsets *offsets;
    uint64_t globals;
    struct runtime_symbol loop[CHAIN_LOOP_PARTS];
};

struct php {
    struct runtime_process *process;
    const struct layout *layout;
    uint64_t bias;
};

/* The version is that of the first module, which is the core. */
static int load(struct runtime_process *process, const struct runtime_binary *binary,
                struct runtime_build *build)
{
    struct layout *layout = build->layout = xnew(struct layout);
    uint64_t modules = runtime_symbol(process, binary, "module_registry").address;
    uint64_t globals = runtime_symbol(process, binary, "executor_globals").address, core;

    if (modules && !(uint32_t)runtime_read_word(process, modules + TABLE_USED))
        return -EAGAIN;
    core = runtime_read_word(process, runtime_read_word(process, modules + TABLE_DATA));
    runtime_read_text(process, runtime_read_word(process, core + MODULE_VERSION), build->version,
                      sizeof(build->version));
    build->version[strspn(build->version, "0123456789.")] = 0;
    for (size_t i = 0; i < ARRAY_SIZE(offsets_by_api); i++)
        if (offsets_by_api[i].api == (uint32_t)runtime_read_word(process, core + MODULE_API))
            layout->offsets = &offsets_by_api[i];
    if (!layout->offsets || !globals)
        return -ENOTSUP;
    layout->globals = globals - binary->bias;
    chain_find_loop(process, binary, runtime_symbol(process, binary, "execute_ex"), layout->loop);
    for (size_t i = 0; i < CHAIN_LOOP_PARTS; i++)
        layout->loop[i].address -= binary->bias;
    return 0;
}

static int attach(struct runtime_process *process, const struct runtime_binary *binary,
                  const void *layout, void **ret_state)
{
    *ret_state = xmemdup(&(struct php){process, layout, binary->bias}, sizeof(struct php));
    return 0;
}

static void locate(void *state, struct runtime_chain *ret)
{
    const struct php *php = state;
    const struct offsets *at = php->layout->offsets;

    *ret = (struct runtime_chain){
        .layout =
            {
                .root = php->bias + php->layout->globals,
                .thread_id = CHAIN_NONE,
                .thread_frame = at->current_frame,
                .thread_frame_link = CHAIN_NONE,
                .frame_bytes = FRAME_PREVIOUS + sizeof(uint64_t),
                .frame_previous = FRAME_PREVIOUS,
                .frame_code = FRAME_FUNCTION,
                .frame_position = FRAME_INSTRUCTION,
                .frame_flags = FRAME_FLAGS,
                .marker_flags = 1, /* which no flags are, under a mask of 0 */
                .code_mask = UINT64_MAX,
                .code_bytes = (uint16_t)(at->first_line + sizeof(uint64_t)),
                .code_words = {FUNCTION_CLASS, at->instructions, at->instruction_count,
                               at->first_line},
                .texts = {{.pointer = FUNCTION_NAME, .length = STRING_LENGTH, .data = STRING_DATA},
                          {.pointer = at->file, .length = STRING_LENGTH, .data = STRING_DATA},
                          {.pointer = CHAIN_NONE}},
            },
        .entry_mask = FRAME_IS_TOP,
        .entry_flags = FRAME_IS_TOP,
    };
    for (size_t i = 0; i < CHAIN_LOOP_PARTS; i++)
        ret->loop[i] = (struct runtime_symbol){php->layout->loop[i].address + php->bias,
                                               php->layout->loop[i].size};
}

/* Appends it up to any NUL, as follows "class@anonymous". */
static bool read_string(const struct php *php, uint64_t address, struct buffer *out)
{
    char text[RUNTIME_NAME_MAX + 1] = "";
    uint8_t head[STRING_DATA];
    uint64_t length;

    runtime_read(php->process, address, head, sizeof(head));
    memcpy(&length, head + STRING_LENGTH, sizeof(length));
    if ((head[STRING_TYPE] & 0xf) != TYPE_STRING ||
        !runtime_read(php->process, address + STRING_DATA, text, MIN(length, RUNTIME_NAME_MAX)))
        return false;
    buffer_append_text(out, text);
    return true;
}

static void read_lines(const struct php *php, uint64_t function, struct code_description *out)
{
    const struct offsets *at = php->layout->offsets;
    uint32_t count = (uint32_t)runtime_read_word(php->process, function + at->instruction_count);
    uint64_t address = runtime_read_word(php->process, function + at->instructions);
    _cleanup_free_ uint8_t *instructions = NULL;

    if (!count || count > CHAIN_LINES_MAX)
        return;
    instructions = xcalloc(count, INSTRUCTION_BYTES);
    runtime_read(php->process, address, instructions, (size_t)count * INSTRUCTION_BYTES);
    out->origin = (uint32_t)address;
    for (uint32_t position = 0; position <= count * INSTRUCTION_BYTES;
         position += INSTRUCTION_BYTES) {
        int32_t line = 0;

        if (position < count * INSTRUCTION_BYTES)
            memcpy(&line, instructions + position + INSTRUCTION_LINE, sizeof(line));
        if (!out->lines.count || array_last(&out->lines)->line != line)
            array_push(&out->lines, (struct code_line){position, line});
    }
}

static void describe(void *state, uint64_t function, struct code_description *ret)
{
    const struct php *php = state;
    _cleanup_(buffer_done) struct buffer name = {0}, file = {0};
    uint64_t head[FUNCTION_BUILTIN_BYTES / sizeof(uint64_t)], own_name, class;
    uint8_t type;

    runtime_read(php->process, function, head, sizeof(head));
    type = (uint8_t)head[0];
    own_name = head[FUNCTION_NAME / sizeof(uint64_t)];
    class = own_name ? head[FUNCTION_CLASS / sizeof(uint64_t)] : 0;
    if ((type != FUNCTION_BUILTIN && type != FUNCTION_USER && type != FUNCTION_EVALUATED) ||
        (class && !read_string(php, runtime_read_word(php->process, class + CLASS_NAME), &name)))
        return;
    buffer_append_text(&name, class ? "::" : own_name ? "" : "{main}");
    ret->is_builtin = type == FUNCTION_BUILTIN;
    /* A call from C puts a frame with no name under the callee. */
    ret->is_hidden = ret->is_builtin && !own_name;
    if ((own_name && !read_string(php, own_name, &name)) ||
        (!ret->is_builtin &&
         !read_string(php, runtime_read_word(php->process, function + php->layout->offsets->file),
                      &file)))
        return;
    ret->function = runtime_function(php->process, buffer_text(&name), buffer_text(&file));
    if (!ret->is_builtin)
        read_lines(php, function, ret);
}

const struct runtime_walker php_walker = {
    .name = "PHP",
    .language = LANGUAGE_PHP,
    .symbol = "zend_execute_ex",
    .file_names = (const char *const[]){"php", "libphp", NULL},
    .load = load,
    .attach = attach,
    .detach = free,
    .locate = locate,
    .describe = describe,
};
