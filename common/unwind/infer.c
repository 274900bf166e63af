#include "unwind/infer.h"

#include "unwind/instruction.h"

#include <string.h>

/* A larger gap is taken in pieces of this size, to bound memory. */
#define WINDOW_BYTES MiB
#define SYMBOLS_AT_ONCE 1024
#define SYMBOL_NAME_MAX_BYTES 1024
#define FUNCTION_ALIGNMENT 16

/* syscall; test %rax, %rax; jl error; jz thread; ret: glibc ends clone's rules before this. */
#define CLONE_TAIL "\x0f\x05\x48\x85\xc0\x7c"
#define CLONE_TAIL_BYTES 10
/* mov $SYS_rt_sigreturn, %rax; syscall */
#define SIGNAL_RETURN "\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05"

struct window {
    uint8_t *code;
    struct elf_range range;
    struct function_starts starts;
    bool has_frames;
};

static void window_done(struct window *window)
{
    free(window->code);
    array_free(&window->starts);
}

#define holds_at(window, address, literal) \
    window_holds(window, address, literal, sizeof(literal) - 1)

static bool window_holds(const struct window *window, uint64_t address, const char *bytes,
                         size_t size)
{
    return address >= window->range.start && address < window->range.end &&
           size <= window->range.end - address &&
           memcmp(window->code + (address - window->range.start), bytes, size) == 0;
}

/* At one address, the kind of entry that says most comes first. */
static int compare_starts(const void *left, const void *right)
{
    const struct function_start *a = left, *b = right;

    return a->address != b->address ? COMPARE(a->address, b->address) : COMPARE(b->entry, a->entry);
}

/* Compilers move unlikely blocks to NAME.cold, and jump there with the frame in place. */
static bool is_cold_part(const struct elf_file *file, const GElf_Shdr *names, uint32_t name_at)
{
    char name[SYMBOL_NAME_MAX_BYTES] = {0};

    return name_at < names->sh_size &&
           elf_file_read(file, names->sh_offset + name_at, name,
                         MIN(sizeof(name) - 1, names->sh_size - name_at)) >= 0 &&
           strstr(name, ".cold");
}

void inference_read_symbols(struct inference *inference,
                            bool (*is_described)(const void *context, uint64_t address),
                            const void *context)
{
    const struct elf_file *file = inference->file;
    _cleanup_free_ Elf64_Sym *batch = xcalloc(SYMBOLS_AT_ONCE, sizeof(*batch));
    GElf_Shdr table, names;

    if ((!elf_file_section(file, ".symtab", &table) &&
         !elf_file_section(file, ".dynsym", &table)) ||
        table.sh_size > ELF_SECTION_MAX_BYTES ||
        !gelf_getshdr(elf_getscn(file->elf, table.sh_link), &names))
        return;
    for (size_t i = 0, count = table.sh_size / sizeof(*batch); i < count; i++) {
        const Elf64_Sym *symbol = &batch[i % SYMBOLS_AT_ONCE];

        if (symbol == batch && elf_file_read(file, table.sh_offset + i * sizeof(*batch), batch,
                                             MIN(count - i, SYMBOLS_AT_ONCE) * sizeof(*batch)) < 0)
            break;
        if (ELF64_ST_TYPE(symbol->st_info) != STT_FUNC || symbol->st_shndx == SHN_UNDEF ||
            is_described(context, symbol->st_value))
            continue;
        bool is_cold = is_cold_part(file, &names, symbol->st_name);
        array_push(&inference->symbols,
                   (struct function_start){symbol->st_value, is_cold ? FLOW_UNKNOWN : FLOW_CALLED});
    }
    array_sort(&inference->symbols, compare_starts);
}

void inference_done(struct inference *inference)
{
    array_free(&inference->symbols);
}

static void add_start(struct window *window, uint64_t address, enum flow_entry entry)
{
    if (address >= window->range.start && address < window->range.end)
        array_push(&window->starts, (struct function_start){address, entry});
}

/* Finds the targets of calls, which a stripped file has in place of symbols. */
static void sweep(struct window *window)
{
    size_t size = window->range.end - window->range.start;
    enum instruction_effect previous = EFFECT_NONE;

    for (size_t at = 0; at < size;) {
        struct instruction instruction = instruction_decode(window->code + at, size - at);

        at += instruction.length;
        if (instruction.effect == EFFECT_CALL && instruction.value)
            add_start(window, window->range.start + at + (uint64_t)instruction.value, FLOW_CALLED);
        window->has_frames |= previous == EFFECT_PUSH_FP && instruction.effect == EFFECT_SET_FP;
        previous = instruction.effect;
    }
}

/* A library's entry address means nothing, so the code must look like the start of a process. */
static bool starts_process(const struct window *window, uint64_t address)
{
    if (holds_at(window, address, "\xf3\x0f\x1e\xfa")) /* endbr64 */
        address += 4;
    return holds_at(window, address, "\x48\x89\xe7") || /* mov %rsp, %rdi */
           holds_at(window, address, "\x31\xed") ||     /* xor %ebp, %ebp */
           holds_at(window, address, "\x48\x31\xed");
}

static void find_starts(struct inference *inference, struct window *window)
{
    const struct function_starts *symbols = &inference->symbols;
    uint64_t entry = inference->file->header.e_entry;

    sweep(window);
    add_start(window, window->range.start, FLOW_UNKNOWN);
    if (starts_process(window, entry))
        add_start(window, entry, FLOW_PROCESS);
    for (; inference->next_symbol < symbols->count; inference->next_symbol++) {
        const struct function_start *symbol = &symbols->items[inference->next_symbol];

        if (symbol->address >= window->range.end)
            break;
        add_start(window, symbol->address, symbol->entry);
    }
    array_sort(&window->starts, compare_starts);
}

static void add_piece(const struct window *window, struct function_start start, uint64_t end,
                      struct rows *rows)
{
    struct flow_function function = {
        .code = window->code + (start.address - window->range.start),
        .size = end - start.address,
        .address = start.address,
        .entry = start.entry,
        .neighbours_have_frames = window->has_frames,
    };

    if (function.size)
        flow_add_rows(&function, rows);
}

static uint64_t find_signal_return(const struct window *window)
{
    const uint8_t *found = memmem(window->code, window->range.end - window->range.start,
                                  SIGNAL_RETURN, sizeof(SIGNAL_RETURN) - 1);

    return found ? window->range.start + (uint64_t)(found - window->code) : UINT64_MAX;
}

static void add_functions(const struct window *window, struct rows *rows)
{
    const struct function_starts *starts = &window->starts;
    uint64_t trampoline = find_signal_return(window);

    for (size_t i = 0, next = 1; i < starts->count; i = next++) {
        struct function_start start = starts->items[i];

        while (next < starts->count && starts->items[next].address == start.address)
            next++;
        uint64_t end = next < starts->count ? starts->items[next].address : window->range.end;

        /* Handlers return to its first byte, and callers are looked up a byte earlier. */
        if (trampoline > start.address && trampoline <= end) {
            add_piece(window, start, trampoline - 1, rows);
            rows_add(rows, trampoline - 1, trampoline + sizeof(SIGNAL_RETURN) - 1,
                     rule_of_kind(RULE_SIGNAL));
        }
        add_piece(window, start, end, rows);
    }
}

static int add_window(struct inference *inference, struct elf_range range, bool is_plt,
                      struct rows *rows)
{
    size_t size = range.end - range.start;
    _cleanup_(window_done) struct window window = {.code = xmalloc(size), .range = range};
    int r = elf_file_read(inference->file, range.start - rows->bias, window.code, size);

    if (r < 0)
        return r;
    inference->bytes_read += size;
    if (is_plt) {
        add_piece(&window, (struct function_start){range.start, FLOW_STUBS}, range.end, rows);
    } else if (size == CLONE_TAIL_BYTES && holds_at(&window, range.start, CLONE_TAIL)) {
        rows_add(rows, range.start, range.end, rule_at_depth(RULE_AFTER_CLONE, 0));
    } else {
        find_starts(inference, &window);
        add_functions(&window, rows);
    }
    return 0;
}

/*
 * Reading the padding after every function would read the whole file. It gets the rule of a
 * function's first and last instructions, with which its row then merges.
 */
static bool is_padding(struct elf_range gap)
{
    uint64_t size = gap.end - gap.start;

    return gap.end % FUNCTION_ALIGNMENT == 0 && size < FUNCTION_ALIGNMENT &&
           size != CLONE_TAIL_BYTES;
}

int inference_add_rows(struct inference *inference, struct elf_range gap, bool is_plt,
                       struct rows *rows)
{
    if (is_padding(gap)) {
        rows_add(rows, gap.start, gap.end, rule_at_depth(RULE_OFFSET, 0));
        return 0;
    }
    while (gap.start < gap.end && inference->bytes_read < INFER_MAX_BYTES) {
        uint64_t end = gap.start + MIN(gap.end - gap.start, WINDOW_BYTES);
        int r = add_window(inference, (struct elf_range){gap.start, end}, is_plt, rows);

        if (r < 0)
            return r;
        gap.start = end;
    }

    struct unwind_rule unread = rule_of_kind(RULE_FRAME_POINTER);
    unread.flags = RULE_UNPROVEN;
    rows_add(rows, gap.start, gap.end, unread);
    return 0;
}
