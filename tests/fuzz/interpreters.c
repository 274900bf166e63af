/*
 * The chain walkers and the reader of loaded binaries, on an image of memory:
 *
 *     u8 walker | u8 minor version | the memory, which lies at IMAGE_START
 *
 * The input is first taken for a loaded binary. A fuzzer would seldom make all the symbols that a
 * walker needs, so it then gets a binary that has them, and whose data is the input.
 */
#include "base/cursor.h"
#include "runtimes/chain.h"
#include "runtimes/loaded_elf.h"

#include <elf.h>

/* Small, so that a few changed bytes make a pointer. */
#define IMAGE_START 0x1000
#define TABLES_START 0x10000000
#define NATIVE_FRAMES 8
#define CAPACITY 64

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

extern const struct runtime_walker php_walker, python_walker;

/* Each stands 16 bytes further into the image than the one before. */
static const char *const symbols[] = {
    "",
    "_PyRuntime",
    "PyCode_Type",
    "PyUnicode_Type",
    "PyBytes_Type",
    "_PyEval_EvalFrameDefault",
    "module_registry",
    "executor_globals",
    "execute_ex",
    "Py_Version",
};

struct tables {
    uint32_t hash[3 + ARRAY_SIZE(symbols)]; /* one bucket, whose chain has every symbol */
    Elf64_Sym symbols[ARRAY_SIZE(symbols)];
    char strings[ARRAY_SIZE(symbols)][32];
    uint64_t version;
};

struct memory {
    struct cursor image;
    struct tables tables;
};

static bool read_from(const void *bytes, size_t bytes_size, uint64_t offset, void *out, size_t size)
{
    if (offset > bytes_size || size > bytes_size - offset)
        return false;
    memcpy(out, (const uint8_t *)bytes + offset, size);
    return true;
}

static bool read_memory(void *context, uint64_t address, void *out, size_t size)
{
    const struct memory *memory = context;

    return read_from(memory->image.at, memory->image.left, address - IMAGE_START, out, size) ||
           read_from(&memory->tables, sizeof(memory->tables), address - TABLES_START, out, size);
}

static struct runtime_binary make_binary(struct tables *tables, uint8_t minor)
{
    const uint32_t last = ARRAY_SIZE(symbols) - 1;

    *tables = (struct tables){.hash = {1, last + 1, last},
                              .version = 0x030000f0U | (uint32_t)minor << 16};
    for (uint32_t i = 1; i <= last; i++) {
        tables->hash[3 + i] = i - 1;
        tables->symbols[i] = (Elf64_Sym){.st_name = i * (uint32_t)sizeof(*tables->strings),
                                         .st_shndx = 1,
                                         .st_value = IMAGE_START + 16 * (i - 1),
                                         .st_size = 64};
        memcpy(tables->strings[i], symbols[i], strlen(symbols[i]));
    }
    tables->symbols[last].st_value = TABLES_START + offsetof(struct tables, version);
    return (struct runtime_binary){.path = "",
                                   .text_end = TABLES_START,
                                   .symbols = TABLES_START + offsetof(struct tables, symbols),
                                   .strings = TABLES_START + offsetof(struct tables, strings),
                                   .hash = TABLES_START,
                                   .frame_index = IMAGE_START};
}

static void walk(const struct runtime_walker *walker, void *state, struct runtime_process *process)
{
    static struct chain_capture capture;
    struct chain chain = {.lock = PTHREAD_MUTEX_INITIALIZER};
    uint64_t native[NATIVE_FRAMES] = {0}, frames[CAPACITY];

    chain_locate(&chain, walker, state);
    chain_follow(process, &chain.located.layout, 0, &capture);
    for (uint32_t i = 0; i < MIN(capture.count, NATIVE_FRAMES); i += 2)
        native[i] = chain.located.loop[0].address;
    for (int pass = 0; pass < 2; pass++) {
        struct chain_merge merge = {.capture = &capture,
                                    .native = native,
                                    .native_count = NATIVE_FRAMES,
                                    .frames = frames,
                                    .capacity = CAPACITY};
        size_t kept = 0;

        chain_merge(&chain, &merge);
        for (size_t i = 0; i < merge.count; i++)
            kept += !is_runtime_frame(frames[i]);
        if (kept != NATIVE_FRAMES || merge.count > CAPACITY || (pass && merge.awaits_names))
            abort();
        while (chain_answer(&chain, walker, state, process))
            ;
    }
    chain_done(&chain);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct memory memory = {.image = cursor_over(data, size)};
    const struct runtime_walker *walker =
        cursor_u8(&memory.image) % 4 ? &python_walker : &php_walker;
    struct runtime_binary binary = make_binary(&memory.tables, cursor_u8(&memory.image) % 16);
    struct runtime_process *process = runtime_process_over(walker->language, read_memory, &memory);
    struct runtime_build build = {0};
    struct runtime_binary loaded;
    uint64_t hash;
    void *state;

    if (loaded_elf_open(process, IMAGE_START, 0, &loaded, &hash) >= 0)
        runtime_function_around(process, &loaded,
                                runtime_symbol(process, &loaded, walker->symbol).address);
    if (walker->load(process, &binary, &build) >= 0 &&
        walker->attach(process, &binary, build.layout, &state) >= 0) {
        walk(walker, state, process);
        walker->detach(state);
    }
    free(build.layout);
    runtime_process_free(process);
    return 0;
}
