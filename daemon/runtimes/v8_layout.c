#include "runtimes/v8_layout.h"

#include "base/text.h"

#include <errno.h>

#define VERSION_SYMBOL(name) "_ZN2v88internal7Version" name "_E"

#define FIRST_BUILTIN "DeoptimizationEntry_Eager"
#define BUILTINS_MIN 1000
#define BUILTIN_NAME_BYTES 128

/* How far to each side of a symbol the table of builtins is sought. */
#define SEARCH_BYTES (8 * MiB)
#define SEARCH_STEP_BYTES (16 * KiB)

/* clang-format off */
static const struct v8_offsets versions[] = {
    {.major = 10, .minor = 2, /* Node 18 */
     .shared_name = 16, .shared_script = 32, .shared_literal_id = 52, .script_url = 104,
     .bytecode_positions = 32, .header_bytes = 128, .frame_vector = 40,
     .code_data = 16, .code_positions = 24, .code_flags = 48, .code_size = 40,
     .data_literals = 2, .data_id = 5, .data_shared = 6, .data_inlinings = 7,
     .page_heap = 16, .heap_tracer = 0x918, .heap_born = 0x1378,
     .tracer_started = 32, .tracer_collected = 0xcb0},
    {.major = 11, .minor = 3, /* Node 20 */
     .shared_name = 16, .shared_script = 32, .shared_literal_id = 52, .script_url = 112,
     .bytecode_positions = 32, .header_bytes = 16, .frame_vector = 40,
     .code_data = 16, .code_positions = 24, .code_flags = 48, .code_size = 56,
     .data_literals = 2, .data_id = 5, .data_shared = 6, .data_inlinings = 7,
     .page_heap = 16, .heap_tracer = 0x8f8, .heap_born = 0x1320,
     .tracer_started = 32, .tracer_collected = 0xce8},
    {.major = 12, .minor = 4, /* Node 22 */
     .shared_name = 16, .shared_script = 32, .shared_literal_id = 52, .script_url = 112,
     .bytecode_positions = 24, .header_bytes = 32, .frame_vector = 48,
     .code_data = 8, .code_positions = 16, .code_flags = 48, .code_size = 52,
     .data_literals = 2, .data_id = 5, .data_shared = 6, .data_inlinings = 7,
     .page_metadata = 8, .page_heap = 24, .heap_tracer = 0x6c8, .heap_born = 0x11c0,
     .tracer_started = 32, .tracer_collected = 0xd58},
    {.major = 13, .minor = 6, /* Node 24 */
     .shared_name = 24, .shared_script = 40, .shared_literal_id = 60, .script_url = 112,
     .bytecode_positions = 24, .header_bytes = 32, .frame_vector = 48,
     .code_data = 8, .code_positions = 16, .code_flags = 52, .code_size = 56,
     .data_literals = 3, .data_id = 6, .data_shared = 7, .data_inlinings = 8,
     .page_metadata = 8, .page_heap = 64, .heap_tracer = 0x750, .heap_born = 0xf90,
     .tracer_started = 40, .tracer_collected = 0xdf0},
};
/* clang-format on */

/* An entry of V8's `builtin_metadata`, which is not exported. */
struct metadata {
    uint64_t name, kind, data;
};

struct loader {
    struct runtime_process *process;
    const struct runtime_binary *binary;
    struct v8_layout *layout;
    bool lacks_symbol;
};

const struct v8_offsets *v8_offsets_of(unsigned major, unsigned minor)
{
    for (size_t i = 0; i < ARRAY_SIZE(versions); i++)
        if (versions[i].major == major && versions[i].minor == minor)
            return &versions[i];
    return NULL;
}

/* 0 if there is no such symbol. */
static uint16_t optional(const struct loader *loader, const char *symbol)
{
    uint16_t value;

    runtime_read(loader->process, runtime_symbol(loader->process, loader->binary, symbol).address,
                 &value, sizeof(value));
    return value;
}

static uint16_t required(struct loader *loader, const char *symbol)
{
    uint16_t value = optional(loader, symbol);

    loader->lacks_symbol |= !value;
    return value;
}

static void read_types(struct loader *loader)
{
#define TYPE(class, name) "v8dbg_type_" #class "__" #name "_TYPE"
    loader->layout->types = (struct v8_types){
        .map = required(loader, TYPE(Map, MAP)),
        .shared = required(loader, TYPE(SharedFunctionInfo, SHARED_FUNCTION_INFO)),
        .shared_wrapper =
            optional(loader, TYPE(SharedFunctionInfoWrapper, SHARED_FUNCTION_INFO_WRAPPER)),
        .scope_info = required(loader, TYPE(ScopeInfo, SCOPE_INFO)),
        .script = required(loader, TYPE(Script, SCRIPT)),
        .debug_info = required(loader, TYPE(DebugInfo, DEBUG_INFO)),
        .feedback_vector = required(loader, TYPE(FeedbackVector, FEEDBACK_VECTOR)),
        .bytecode = required(loader, TYPE(BytecodeArray, BYTECODE_ARRAY)),
        .interpreter_data = required(loader, TYPE(InterpreterData, INTERPRETER_DATA)),
        .code = required(loader, TYPE(Code, CODE)),
        .instructions = optional(loader, TYPE(InstructionStream, INSTRUCTION_STREAM)),
        .byte_array = required(loader, TYPE(ByteArray, BYTE_ARRAY)),
        .trusted_byte_array = optional(loader, TYPE(TrustedByteArray, TRUSTED_BYTE_ARRAY)),
        .fixed_array = required(loader, TYPE(FixedArray, FIXED_ARRAY)),
        .weak_array_list = required(loader, TYPE(WeakArrayList, WEAK_ARRAY_LIST)),
    };
#undef TYPE
}

/* The kinds end with handlers and assembly, and V8 13 has added two before those. */
static uint64_t assembly_kind(const struct v8_layout *layout)
{
    return layout->at.major >= 13 ? 8 : 6;
}

static uint64_t find_metadata_in(const struct loader *loader, uint64_t start)
{
    uint64_t words[SEARCH_STEP_BYTES / 8], kind = assembly_kind(loader->layout);
    char name[sizeof(FIRST_BUILTIN)];

    /* The steps overlap by a page, so that no entry is split. */
    if (!runtime_read(loader->process, start, words, sizeof(words)))
        return 0;
    for (size_t i = 0; i + 5 <= ARRAY_SIZE(words); i++)
        if (words[i + 1] == kind && words[i + 4] == kind && !words[i + 2] &&
            runtime_read_text(loader->process, words[i], name, sizeof(name)) &&
            streq(name, FIRST_BUILTIN))
            return start + 8 * i;
    return 0;
}

/*
 * It lies among V8's constants, or with position-independent code among the relocated ones, just
 * before its variables. Reading all of either would bring in many megabytes that nothing needs.
 */
static uint64_t find_metadata(const struct loader *loader)
{
    uint64_t variable =
        runtime_symbol(loader->process, loader->binary, VERSION_SYMBOL("15version_string")).address;
    uint64_t constant = runtime_read_word(loader->process, variable) & ~7ULL, found = 0;

    for (uint64_t far = 0; far < SEARCH_BYTES && !found; far += SEARCH_STEP_BYTES - 4 * KiB)
        found = loader->binary->bias ? find_metadata_in(loader, variable - far)
                                     : find_metadata_in(loader, constant + far)
                                           ?: find_metadata_in(loader, constant - far)
                                           ?: find_metadata_in(loader, variable - far);
    return found;
}

static enum v8_builtin_kind classify(const struct v8_layout *layout, uint64_t kind,
                                     const char *name)
{
    if (kind == assembly_kind(layout) - 1)
        return V8_BUILTIN_HANDLER;
    if (kind <= (layout->at.major >= 13 ? 2 : 1))
        return V8_BUILTIN_FUNCTION;
    if (text_after_prefix(name, "InterpreterEntryTrampoline"))
        return V8_BUILTIN_INTERPRETER;
    if (kind == assembly_kind(layout) &&
        (text_after_prefix(name, "Interpreter") || text_after_prefix(name, "Baseline")))
        return V8_BUILTIN_TRANSITION;
    return text_after_prefix(name, "DeoptimizationEntry") ? V8_BUILTIN_DEOPTIMIZER
                                                          : V8_BUILTIN_STUB;
}

static void read_builtins(const struct loader *loader)
{
    struct v8_layout *layout = loader->layout;
    struct metadata entry;
    uint32_t used = 0;

    for (uint64_t at = find_metadata(loader); layout->builtin_count < V8_BUILTINS_MAX;
         at += sizeof(entry)) {
        char *name = layout->names + used;

        if (!runtime_read(loader->process, at, &entry, sizeof(entry)) ||
            entry.kind > assembly_kind(layout) ||
            sizeof(layout->names) - used < BUILTIN_NAME_BYTES ||
            !runtime_read_text(loader->process, entry.name, name, BUILTIN_NAME_BYTES))
            return;
        layout->builtins[layout->builtin_count++] =
            (struct v8_builtin_name){used, classify(layout, entry.kind, name)};
        used += (uint32_t)strlen(name) + 1;
    }
}

/* Node sets this among its first acts, when the dynamic linker has relocated V8's tables. */
static bool is_starting(const struct loader *loader)
{
    static const char symbol[] = "nodedbg_const_BaseObject__kInternalFieldCount__int";

    return runtime_symbol(loader->process, loader->binary, symbol).address &&
           !optional(loader, symbol);
}

int v8_layout_load(struct runtime_process *process, const struct runtime_binary *binary,
                   struct runtime_build *ret)
{
    struct v8_layout *layout = ret->layout = xnew(struct v8_layout);
    struct loader loader = {process, binary, layout, false};

    if (is_starting(&loader))
        return -EAGAIN;

    uint16_t major = optional(&loader, VERSION_SYMBOL("6major"));
    uint16_t minor = optional(&loader, VERSION_SYMBOL("6minor"));
    if (major)
        text_format(ret->version, sizeof(ret->version), "%u.%u", major, minor);
    /* With compressed pointers, as in Electron, every object is laid out differently. */
    if (!v8_offsets_of(major, minor) || optional(&loader, "v8dbg_TaggedSize") != 8)
        return -ENOTSUP;
    layout->at = *v8_offsets_of(major, minor);
    read_types(&loader);
    layout->closure_shared =
        required(&loader, "v8dbg_class_JSFunction__shared__SharedFunctionInfo");
    layout->bytecode_data = required(&loader, "v8dbg_class_BytecodeArray__data__uintptr_t");
    layout->baseline_kind = required(&loader, "v8dbg_CodeKindBaseline");
    if (loader.lacks_symbol)
        return -ENOTSUP;
    read_builtins(&loader);
    return layout->builtin_count >= BUILTINS_MIN ? 0 : -ENOTSUP;
}
