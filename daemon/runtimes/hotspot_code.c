#include "runtimes/hotspot_code.h"

#include "base/clock.h"
#include "base/text.h"

#define BLOB_MAX_BYTES (4 * MiB)
#define TABLE_MAX_BYTES (2 * MiB)
#define INTERPRETER_MAX_BYTES (2 * MiB)
#define INTERPRETER_SPANS_MAX 256
#define BLOB_FRAME_MAX_BYTES MiB
#define INLINING_MAX 256
#define PROLOGUE_MAX_BYTES 160
/* After code, so that a pattern may be tried at its last byte. */
#define PADDING_BYTES 256
#define SEGMENT_FREE 0xff
#define SEGMENT_READS_MAX 512

/* Code that is gone so soon after it was seen is a sign that more of it will be. */
#define CHURN_NS NS_PER_SEC

#define is_at(bytes, pattern) (memcmp(bytes, pattern, sizeof(pattern) - 1) == 0)

struct pc_desc {
    int32_t offset, scope, objects, flags;
};

/* A blob while it is being read. Offsets are from its start. */
struct loading {
    struct hotspot_code *code;
    uint8_t header[HOTSPOT_HEADER_MAX];
    uint32_t code_at;
    struct buffer text, metadata, scope_data, pcs;
    struct map scope_at; /* an offset in scope_data to an index, plus one */
    ARRAY(struct blob_scope) scopes;
    ARRAY(struct blob_site) sites;
    ARRAY(struct blob_span) spans;
    struct hotspot_blob blob;
};

static void loading_done(struct loading *loading)
{
    buffer_done(&loading->text);
    buffer_done(&loading->metadata);
    buffer_done(&loading->scope_data);
    buffer_done(&loading->pcs);
    map_done(&loading->scope_at);
    array_free(&loading->scopes);
    array_free(&loading->sites);
    array_free(&loading->spans);
}

static bool read_range(const struct hotspot_code *code, uint64_t start, uint64_t end, size_t limit,
                       struct buffer *out)
{
    if (end - start > limit)
        return false;
    buffer_append_zeros(out, end - start + PADDING_BYTES);
    out->size = end - start;
    return start == end || runtime_read(code->methods->process, start, out->data, out->size);
}

static uint32_t u32_at(const uint8_t *bytes)
{
    return (uint32_t)hotspot_field(bytes, 0, 4);
}

static void add_heap(struct hotspot_code *code, uint64_t address)
{
    const struct hotspot_layout *layout = code->methods->layout;
    struct runtime_process *process = code->methods->process;
    uint64_t space = address + layout->heap.memory;

    code->heaps[code->heap_count++] = (__typeof__(*code->heaps)){
        .start = runtime_read_word(process, space + layout->heap.low),
        .end = runtime_read_word(process, space + layout->heap.high_boundary),
        .segment_map =
            runtime_read_word(process, address + layout->heap.segment_map + layout->heap.low),
        .segment_shift = hotspot_peek(process, address + layout->heap.segment_shift, 4) % 32,
    };
}

static void add_interpreter_span(struct hotspot_code *code, size_t start, size_t end, unsigned kind)
{
    struct interpreter_span span = {code->interpreter_start + start, code->interpreter_start + end,
                                    kind};

    if (code->interpreter_spans.count < INTERPRETER_SPANS_MAX)
        array_push(&code->interpreter_spans, span);
}

/* A codelet is the interpreter's code for one bytecode, or for entering one kind of method. */
static void scan_codelet(struct hotspot_code *code, const uint8_t *text, size_t start, size_t end)
{
    for (size_t at = start; at < end; at++) {
        /* push %rax; push %rbp; mov %rsp, %rbp; push %r13 */
        if (is_at(text + at, "\x50\x55\x48\x8b\xec\x41\x55")) {
            add_interpreter_span(code, start, at + 5, INTERPRETER_ENTERING);
            add_interpreter_span(code, at + 5, end, INTERPRETER_BUILDING);
        }
        /* leave; in 25 a store to the thread; pop %r13; mov %rbx, %rsp; and in the end jmp *%r13 */
        size_t pop = at + (is_at(text + at, "\xc9\x41\xc6\x87") ? 9 : 1);
        if (text[at] != 0xc9 || !is_at(text + pop, "\x41\x5d\x48\x8b\xe3"))
            continue;

        const uint8_t *jump = memmem(text + pop, 64, "\x41\xff\xe5", 3);
        add_interpreter_span(code, at + 1, pop + 1, INTERPRETER_LEFT);
        add_interpreter_span(code, pop + 2, jump ? (size_t)(jump - text) + 1 : pop + 6,
                             INTERPRETER_POPPED);
    }
}

static bool read_interpreter(struct hotspot_code *code)
{
    const struct hotspot_layout *layout = code->methods->layout;
    struct runtime_process *process = code->methods->process;
    uint64_t queue = runtime_read_word(process, layout->statics.interpreter);
    _cleanup_(buffer_done) struct buffer text = {0};

    code->interpreter_start = runtime_read_word(process, queue + layout->interpreter.buffer);
    code->interpreter_end =
        code->interpreter_start + hotspot_peek(process, queue + layout->interpreter.end, 4);
    if (!read_range(code, code->interpreter_start, code->interpreter_end, INTERPRETER_MAX_BYTES,
                    &text))
        return false;
    for (size_t at = 0, size; at + layout->interpreter.codelet_size < text.size; at += size) {
        size = u32_at(text.data + at + layout->interpreter.codelet_size);
        if (!size || size > text.size - at)
            break;
        scan_codelet(code, text.data, at, at + size);
    }
    return code->interpreter_spans.count > 0;
}

bool hotspot_code_init(struct hotspot_code *code, struct hotspot_methods *methods)
{
    const struct hotspot_layout *layout = methods->layout;
    struct runtime_process *process = methods->process;

    *code = (struct hotspot_code){.methods = methods};
    code->call_stub_return = runtime_read_word(process, layout->statics.call_stub_return);
    if (layout->version == 8) {
        add_heap(code, runtime_read_word(process, layout->statics.heap));
    } else {
        uint64_t array = runtime_read_word(process, layout->statics.heaps);
        uint64_t items = runtime_read_word(process, array + layout->array.items);
        uint64_t count = hotspot_peek(process, array + layout->array.length, 4);

        for (size_t i = 0; i < MIN(count, HOTSPOT_HEAPS_MAX); i++)
            add_heap(code, runtime_read_word(process, items + 8 * i));
    }
    return read_interpreter(code) && hotspot_code_holds(code, code->interpreter_start);
}

void hotspot_code_done(struct hotspot_code *code)
{
    array_for_each (blob, &code->blobs)
        free(*blob);
    array_free(&code->blobs);
    array_free(&code->interpreter_spans);
}

static size_t heap_of(const struct hotspot_code *code, uint64_t address)
{
    size_t i = 0;

    while (i < code->heap_count &&
           (address < code->heaps[i].start || address >= code->heaps[i].end))
        i++;
    return i;
}

bool hotspot_code_holds(const struct hotspot_code *code, uint64_t address)
{
    return heap_of(code, address) < code->heap_count;
}

/* Each segment of a heap has a byte that says how many to go back, towards its block's first. */
static uint64_t find_block(const struct hotspot_code *code, uint64_t address)
{
    size_t number = heap_of(code, address);
    uint8_t map[1024];

    if (number == code->heap_count)
        return 0;

    const __typeof__(*code->heaps) *heap = &code->heaps[number];
    uint64_t segment = (address - heap->start) >> heap->segment_shift;
    for (unsigned reads = 0; reads < SEGMENT_READS_MAX; reads++) {
        uint64_t first = segment - MIN(segment, sizeof(map) - 1);

        if (!runtime_read(code->methods->process, heap->segment_map + first, map,
                          segment - first + 1))
            return 0;
        while (segment >= first) {
            uint8_t back = map[segment - first];

            if (back == SEGMENT_FREE || back > segment)
                return 0;
            if (!back)
                return heap->start + (segment << heap->segment_shift);
            segment -= back;
        }
    }
    return 0;
}

/* The header of the blob at START, unless its block is free. */
static bool read_header(const struct hotspot_code *code, uint64_t start, size_t size, uint8_t *out)
{
    const struct hotspot_layout *layout = code->methods->layout;
    uint8_t block[2 * HOTSPOT_HEADER_MAX];

    if (layout->heap.block_used >= layout->heap.block_size ||
        !runtime_read(code->methods->process, start - layout->heap.block_size, block,
                      layout->heap.block_size + size))
        return false;
    memset(out, 0, HOTSPOT_HEADER_MAX);
    memcpy(out, block + layout->heap.block_size, size);
    return block[layout->heap.block_used] == 1;
}

static bool is_method(const struct hotspot_blob *blob)
{
    return blob->kind == BLOB_COMPILED || blob->kind == BLOB_WRAPPER;
}

static size_t header_size(const struct hotspot_layout *layout, bool of_method)
{
    uint64_t last = MAX(layout->blob.name, MAX(layout->blob.size, layout->blob.frame_words));

    return of_method ? layout->nmethod.size : last + 8;
}

static uint64_t identity_of(const struct hotspot_layout *layout, const uint8_t *header,
                            bool of_method)
{
    uint64_t size = hotspot_field(header, layout->blob.size, 4);

    return hash_pair(hash_pair(hotspot_field(header, layout->blob.name, 8), size),
                     of_method ? hotspot_field(header, layout->nmethod.compile_id, 4) : 0);
}

/* Up to 17, code outlasts its class for a while, and then has no Method. */
static bool is_still_there(const struct hotspot_code *code, struct hotspot_blob *blob,
                           bool with_its_class)
{
    const struct hotspot_layout *layout = code->methods->layout;
    uint8_t header[HOTSPOT_HEADER_MAX];
    uint64_t now_ns = monotonic_ns();

    if (!read_header(code, blob->start, header_size(layout, is_method(blob)), header) ||
        identity_of(layout, header, is_method(blob)) != blob->identity)
        return false;
    blob->checked_ns = now_ns;
    if (is_method(blob) && hotspot_field(header, layout->nmethod.method, 8) != blob->method)
        blob->method = 0;
    return blob->method || !with_its_class;
}

/* A place in a blob, which 11 to 21 give as an address, and the others as an offset. */
static uint32_t offset_in(const struct loading *loading, uint64_t field)
{
    unsigned version = loading->code->methods->layout->version;

    return u32_at(loading->header + field) -
           (version == 8 || version == 25 ? 0 : (uint32_t)loading->blob.start);
}

static bool read_debug_information(struct loading *loading)
{
    const struct hotspot_code *code = loading->code;
    const __typeof__(code->methods->layout->nmethod) *at = &code->methods->layout->nmethod;
    uint64_t base = loading->blob.start, metadata, metadata_end, scopes, scopes_end, pcs, pcs_end;
    const uint8_t *header = loading->header;

    if (code->methods->layout->version == 25) {
        base = hotspot_field(header, at->mutable, 8);
        metadata = base + u32_at(header + at->relocation_size);
        metadata_end = base + u32_at(header + at->mutable_size);
        base = hotspot_field(header, at->immutable, 8);
        pcs = base + u32_at(header + at->pcs);
        scopes = pcs_end = base + u32_at(header + at->scopes);
        scopes_end = base + u32_at(header + at->immutable_size);
    } else {
        metadata = base + u32_at(header + at->metadata);
        scopes = metadata_end = base + offset_in(loading, at->scopes);
        pcs = scopes_end = base + u32_at(header + at->pcs);
        pcs_end = base + u32_at(header + at->dependencies);
    }
    return read_range(code, metadata, metadata_end, TABLE_MAX_BYTES, &loading->metadata) &&
           read_range(code, scopes, scopes_end, TABLE_MAX_BYTES, &loading->scope_data) &&
           read_range(code, pcs, pcs_end, TABLE_MAX_BYTES, &loading->pcs);
}

/* The index of the scope at OFFSET, or NO_SCOPE. A caller's comes earlier in the data. */
static uint32_t add_scope(struct loading *loading, uint32_t offset)
{
    unsigned version = loading->code->methods->layout->version;
    struct blob_scope chain[INLINING_MAX];
    uint32_t offsets[INLINING_MAX], caller = NO_SCOPE;
    size_t count = 0;

    for (; offset; count++) {
        struct cursor cursor = cursor_over(loading->scope_data.data, loading->scope_data.size);

        caller = (uint32_t)(uintptr_t)map_get(&loading->scope_at, offset) - 1;
        if (caller != NO_SCOPE)
            break;
        if (count == INLINING_MAX)
            return NO_SCOPE;
        cursor_take(&cursor, offset);
        offsets[count] = offset;
        offset = hotspot_read_number(&cursor, version);

        uint64_t index = hotspot_read_number(&cursor, version);
        uint32_t bci = hotspot_read_number(&cursor, version); /* plus one; 0 at the entry */
        if (cursor.overrun || offset >= offsets[count] || !index ||
            8 * index > loading->metadata.size)
            return NO_SCOPE;
        chain[count] = (struct blob_scope){
            .address = hotspot_field(loading->metadata.data, 8 * (index - 1), 8),
            .bci = (uint16_t)(bci - !!bci),
        };
    }
    while (count-- > 0) {
        chain[count].caller = caller;
        caller = (uint32_t)loading->scopes.count;
        array_push(&loading->scopes, chain[count]);
        /* NOLINTNEXTLINE(performance-no-int-to-ptr): the map holds numbers */
        map_put(&loading->scope_at, offsets[count], (void *)(uintptr_t)(caller + 1));
    }
    return caller;
}

static bool read_sites(struct loading *loading)
{
    struct pc_desc desc;

    if (!read_debug_information(loading))
        return false;
    for (size_t at = 0; at + sizeof(desc) <= loading->pcs.size; at += sizeof(desc)) {
        memcpy(&desc, loading->pcs.data + at, sizeof(desc));
        /* The table begins and ends with entries that describe nothing. */
        if (!desc.scope)
            continue;

        struct blob_site site = {loading->code_at + (uint32_t)desc.offset,
                                 add_scope(loading, (uint32_t)desc.scope)};
        if (site.scope == NO_SCOPE)
            return false;
        array_push(&loading->sites, site);
    }
    return true;
}

/* START and END are offsets in the text. */
static void add_span(struct loading *loading, size_t start, size_t end, uint32_t depth)
{
    struct blob_span span = {loading->code_at + (uint32_t)start, loading->code_at + (uint32_t)end,
                             depth};

    array_push(&loading->spans, span);
}

/* The length of an instruction that adds (0xc4) or subtracts (0xec) BYTES to %rsp, or 0. */
static size_t adjusts_stack(const uint8_t *at, uint8_t operation, uint32_t bytes)
{
    if (at[0] != 0x48 || at[2] != operation)
        return 0;
    if (at[1] == 0x83 && at[3] == bytes && bytes < 128)
        return 4;
    return at[1] == 0x81 && u32_at(at + 3) == bytes ? 7 : 0;
}

/* The length of a `mov %rbp, SLOT(%rsp)`, or 0. */
static size_t saves_frame_pointer(const uint8_t *at, uint32_t slot)
{
    if (is_at(at, "\x48\x89\x6c\x24") && at[4] == slot)
        return 5;
    return is_at(at, "\x48\x89\xac\x24") && u32_at(at + 4) == slot ? 8 : 0;
}

/*
 * The first instruction is not looked at, since a jump overwrites it when the code is retired.
 * START is where the method is entered at the earliest, and ENTRY follows its check of the
 * receiver.
 */
static void find_prologue(struct loading *loading, size_t start, size_t entry)
{
    uint32_t below_link = loading->blob.frame_bytes - 16;
    const uint8_t *text = loading->text.data;

    for (size_t at = entry, length; at < MIN(entry + PROLOGUE_MAX_BYTES, loading->text.size);
         at++) {
        size_t sub = at + (is_at(text + at, "\x55\x48\x8b\xec") ? 4 : 1);

        if (text[at] == 0x55 && (length = adjusts_stack(text + sub, 0xec, below_link))) {
            add_span(loading, start, at + 1, 0);
            add_span(loading, at + 1, sub + length, 8);
            loading->code->keeps_frame_pointers |=
                sub == at + 4 && loading->blob.kind == BLOB_COMPILED;
        } else if ((length = saves_frame_pointer(text + at, below_link))) {
            add_span(loading, start, at, 0);
            add_span(loading, at, at + length, below_link + 8);
        } else {
            continue;
        }
        loading->blob.has_prologue = true;
        return;
    }
}

/* Between dropping its frame and returning, a method checks for a safepoint or an exception. */
static size_t length_in_epilogue(const uint8_t *at)
{
    static const struct {
        const char *start;
        uint8_t length;
    } known[] = {
        {"\x85\x05", 6},     {"\x49\xba", 10},    {"\x41\x85\x02", 3}, {"\x4d\x8b\x57", 4},
        {"\x4d\x8b\x97", 7}, {"\x49\x3b\x67", 4}, {"\x49\x3b\xa7", 7}, {"\x0f\x87", 6},
        {"\x0f\x85", 6},     {"\x49\x83\x7f", 5}, {"\x49\x81\x7f", 8}, {"\xc5\xf8\x77", 3},
    };

    for (size_t i = 0; i < ARRAY_SIZE(known); i++)
        if (memcmp(at, known[i].start, strlen(known[i].start)) == 0)
            return known[i].length;
    return 0;
}

/* From START on, the frame is gone. Returns where the last instruction is. */
static size_t add_epilogue(struct loading *loading, size_t start)
{
    const uint8_t *text = loading->text.data;
    size_t at = start, length;

    for (; at < loading->text.size && (length = length_in_epilogue(text + at)); at += length) {
        uint32_t target = (uint32_t)(at + length) + u32_at(text + at + 2);

        /* The way to the safepoint lies elsewhere: three instructions, the first of two sizes. */
        if (is_at(text + at, "\x0f\x87") && target < loading->text.size)
            add_span(loading, target, target + (text[target] == 0x49 ? 18 : 15), 0);
    }
    add_span(loading, start, at + 1, 0);
    return at;
}

static void find_epilogues(struct loading *loading)
{
    const uint8_t *text = loading->text.data;

    for (size_t at = 0, length; at < loading->text.size; at++) {
        if (loading->blob.kind == BLOB_WRAPPER && text[at] == 0xc9 &&
            (is_at(text + at + 1, "\x49\x83\x7f") || is_at(text + at + 1, "\x49\x81\x7f"))) {
            at = add_epilogue(loading, at + 1);
        } else if ((length = adjusts_stack(text + at, 0xc4, loading->blob.frame_bytes - 16)) &&
                   text[at + length] == 0x5d) {
            add_span(loading, at + length, at + length + 1, 8);
            at = add_epilogue(loading, at + length + 1);
        }
    }
}

static int compare_spans(const void *a, const void *b)
{
    return COMPARE(((const struct blob_span *)a)->end, ((const struct blob_span *)b)->end);
}

static bool read_spans(struct loading *loading)
{
    const struct hotspot_layout *layout = loading->code->methods->layout;
    struct hotspot_blob *blob = &loading->blob;
    uint32_t code_start = (uint32_t)blob->start + loading->code_at;
    uint32_t entry = u32_at(loading->header + layout->nmethod.verified_entry), start = 0;

    /* A wrapper has no stubs, and older versions then give no usable end of its code. */
    if (blob->stubs <= loading->code_at || blob->stubs > blob->size)
        blob->stubs = blob->size;
    if (!read_range(loading->code, blob->start + loading->code_at, blob->start + blob->stubs,
                    BLOB_MAX_BYTES, &loading->text))
        return false;
    /* The steps between a method handle and its target. */
    if (!blob->frame_bytes) {
        add_span(loading, 0, loading->text.size, 0);
        blob->has_prologue = true;
        return true;
    }
    entry = layout->version == 25 ? entry & 0xffff : entry - code_start;
    if ((int32_t)u32_at(loading->header + layout->nmethod.entry_bci) >= 0)
        start = entry = u32_at(loading->header + layout->nmethod.osr_entry) - code_start;
    find_prologue(loading, start, entry);
    find_epilogues(loading);
    array_sort(&loading->spans, compare_spans);
    return true;
}

/*
 * From when on a method's code, which has just been read, can be taken for what ran there. From 21
 * on, only a collection of the old generation frees code.
 */
static uint64_t trusted_since(struct hotspot_code *code, const struct hotspot_method *method)
{
    struct hotspot_methods *methods = code->methods;
    uint64_t since_ns = 0;

    hotspot_counter_read(&methods->unloads, methods->process);
    if (!method->is_permanent || methods->unloads.has_changed)
        since_ns = methods->unloads.steady_since_ns;
    if (methods->layout->version <= 17)
        return since_ns;
    hotspot_counter_read(&methods->collections, methods->process);
    return methods->collections.has_changed ? MAX(since_ns, methods->collections.steady_since_ns)
                                            : since_ns;
}

static bool read_method_blob(struct loading *loading)
{
    struct hotspot_code *code = loading->code;
    const struct hotspot_layout *layout = code->methods->layout;
    struct hotspot_blob *blob = &loading->blob;

    if (!read_header(code, blob->start, header_size(layout, true), loading->header))
        return false;
    blob->identity = identity_of(layout, loading->header, true);
    blob->method = hotspot_field(loading->header, layout->nmethod.method, 8);
    blob->stubs = u32_at(loading->header + layout->nmethod.stubs);
    loading->code_at = offset_in(loading, layout->blob.code);
    if (blob->kind == BLOB_COMPILED) {
        blob->deopt_handlers[0] = offset_in(loading, layout->nmethod.deopt_handler);
        blob->deopt_handlers[1] = offset_in(loading, layout->nmethod.deopt_mh_handler);
        blob->original_pc = u32_at(loading->header + layout->nmethod.original_pc);
    }

    const struct hotspot_method *method = hotspot_methods_read(code->methods, blob->method);
    if (!method || !read_spans(loading) || (blob->kind == BLOB_COMPILED && !read_sites(loading)))
        return false;
    blob->function = method->function;
    blob->since_ns = trusted_since(code, method);
    blob->methods_since_ns = method->is_permanent ? 0 : method->since_ns;
    return is_still_there(code, blob, true);
}

static enum blob_kind kind_of(const char *name)
{
    static const struct {
        const char *prefix;
        enum blob_kind kind;
    } kinds[] = {
        {"nmethod", BLOB_COMPILED},
        {"native nmethod", BLOB_WRAPPER},
        {"vtable chunks", BLOB_FRAMELESS},
        {"InlineCacheBuffer", BLOB_FRAMELESS},
        {"flush_icache", BLOB_LEAF},
        {"I2C/C2I adapters", BLOB_ADAPTER},
        {"MethodHandles adapters", BLOB_ADAPTER},
        {"native signature handlers", BLOB_ADAPTER},
        {"DeoptimizationBlob", BLOB_DEOPT},
        {"UncommonTrapBlob", BLOB_DEOPT},
        {"unwind_exception", BLOB_UNWIND},
        {"C1 Runtime unwind_exception", BLOB_UNWIND},
        {"upcall_stub", BLOB_UPCALL},
    };

    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
        if (text_after_prefix(name, kinds[i].prefix))
            return kinds[i].kind;
    return BLOB_STUB;
}

static struct hotspot_blob *pack(struct loading *loading)
{
    _cleanup_(buffer_done) struct buffer out = {0};
    struct hotspot_blob *blob = &loading->blob;

    blob->scope_count = (uint32_t)loading->scopes.count;
    blob->site_count = (uint32_t)loading->sites.count;
    blob->span_count = (uint32_t)loading->spans.count;
    buffer_append(&out, blob, sizeof(*blob));
    buffer_append(&out, loading->scopes.items, blob->scope_count * sizeof(struct blob_scope));
    buffer_append(&out, loading->sites.items, blob->site_count * sizeof(struct blob_site));
    buffer_append(&out, loading->spans.items, blob->span_count * sizeof(struct blob_span));
    return xmemdup(out.data, out.size);
}

static struct hotspot_blob *load(struct hotspot_code *code, uint64_t address)
{
    const struct hotspot_layout *layout = code->methods->layout;
    struct runtime_process *process = code->methods->process;
    _cleanup_(loading_done) struct loading loading = {.code = code};
    struct hotspot_blob *blob = &loading.blob;
    uint64_t block = find_block(code, address), frame_words;
    char name[128], stub_name[sizeof(name) + 2];

    blob->start = block + layout->heap.block_size;
    blob->loaded_ns = blob->checked_ns = monotonic_ns();
    if (!block || !read_header(code, blob->start, header_size(layout, false), loading.header) ||
        !runtime_read_text(process, hotspot_field(loading.header, layout->blob.name, 8), name,
                           sizeof(name)))
        return NULL;
    blob->size = u32_at(loading.header + layout->blob.size);
    frame_words = u32_at(loading.header + layout->blob.frame_words);
    blob->frame_bytes = 8 * frame_words <= BLOB_FRAME_MAX_BYTES ? 8 * (uint32_t)frame_words : 0;
    blob->kind = (uint8_t)kind_of(name);
    if (address - blob->start >= blob->size || blob->start + blob->size < blob->start)
        return NULL;
    if (is_method(blob))
        return read_method_blob(&loading) ? pack(&loading) : NULL;
    /* "StubRoutines (2)" is another part of the same. */
    char *remark = strstr(name, " (");
    if (remark)
        *remark = 0;
    blob->identity = identity_of(layout, loading.header, false);
    /* With one heap for all, it may have taken a method's place. */
    if (code->heap_count == 1 && code->methods->unloads.has_changed)
        blob->since_ns = code->methods->unloads.steady_since_ns;
    blob->function =
        runtime_function(process, text_format(stub_name, sizeof(stub_name), "[%s]", name), "");
    return pack(&loading);
}

/* Of the first blob that ends after ADDRESS. */
static size_t index_of(const struct hotspot_code *code, uint64_t address)
{
    size_t low = 0, high = code->blobs.count;

    while (low < high) {
        size_t middle = (low + high) / 2;
        const struct hotspot_blob *blob = code->blobs.items[middle];

        if (blob->start + blob->size <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct hotspot_blob *hotspot_code_known(const struct hotspot_code *code, uint64_t address)
{
    size_t at = index_of(code, address);

    return at < code->blobs.count && code->blobs.items[at]->start <= address ? code->blobs.items[at]
                                                                             : NULL;
}

static size_t bytes_of(const struct hotspot_blob *blob)
{
    return sizeof(*blob) + 4 * sizeof(void *) + blob->scope_count * sizeof(struct blob_scope) +
           blob->site_count * sizeof(struct blob_site) +
           blob->span_count * sizeof(struct blob_span);
}

/* Forgets the blobs that meet the range, which the JVM has freed. */
static void forget(struct hotspot_code *code, uint64_t start, uint64_t end)
{
    size_t first = index_of(code, start), last = first;
    uint64_t now_ns = monotonic_ns();

    for (; last < code->blobs.count && code->blobs.items[last]->start < end; last++) {
        struct hotspot_blob *blob = code->blobs.items[last];

        if (is_method(blob) && now_ns < blob->checked_ns + CHURN_NS)
            code->churn_until_ns = now_ns + 2 * CHURN_NS;
        code->bytes -= bytes_of(blob);
        free(blob);
    }
    if (last == first)
        return;
    memmove(code->blobs.items + first, code->blobs.items + last,
            (code->blobs.count - last) * sizeof(void *));
    code->blobs.count -= last - first;
}

/*
 * From when on no code that ran can have been swept. Up to 11 each pass of the sweeper begins at a
 * safepoint. Unless a collection unloads it, code that ran goes in the second pass after that at
 * the earliest, and on 8 in the fourth. One safepoint may have been counted before its pass began.
 */
static uint64_t unswept_since(struct hotspot_methods *methods, uint64_t now_ns)
{
    if (methods->layout->version > 11)
        return now_ns;
    hotspot_counter_read(&methods->safepoints, methods->process);
    hotspot_counter_read(&methods->collections, methods->process);
    return MAX(methods->layout->version == 8 ? methods->safepoints.within_two_since_ns
                                             : methods->safepoints.steady_since_ns,
               methods->collections.steady_since_ns);
}

struct hotspot_blob *hotspot_code_read(struct hotspot_code *code, uint64_t address,
                                       uint64_t time_ns)
{
    struct hotspot_blob *blob = hotspot_code_known(code, address);

    /*
     * Code that was not trusted as it was read may have been half written, so it is read once more,
     * now that it has had time to run.
     */
    if (blob && (blob->checked_ns >= time_ns || is_still_there(code, blob, false))) {
        if (!blob->is_provisional || blob->since_ns > time_ns)
            return blob;
        blob->checked_ns = 0;
    }

    struct hotspot_blob old = blob ? *blob : (struct hotspot_blob){0};
    forget(code, address, address + 1);
    blob = load(code, address);
    if (!blob)
        return NULL;
    forget(code, blob->start, blob->start + blob->size);
    /* Up to 17 a sweeper frees code, and keeps no count of it. */
    if (blob->start == old.start && blob->identity == old.identity)
        blob->since_ns = old.since_ns;
    else if (code->methods->layout->version <= 17 && blob->loaded_ns < code->churn_until_ns &&
             (is_method(blob) || code->heap_count == 1))
        blob->since_ns = MAX(blob->since_ns, unswept_since(code->methods, blob->checked_ns));
    blob->is_provisional = blob->since_ns > time_ns;

    size_t at = index_of(code, blob->start);
    array_push(&code->blobs, blob);
    memmove(code->blobs.items + at + 1, code->blobs.items + at,
            (code->blobs.count - 1 - at) * sizeof(void *));
    code->blobs.items[at] = blob;
    code->bytes += bytes_of(blob);
    return blob;
}

static const struct blob_site *sites_of(const struct hotspot_blob *blob)
{
    return (const struct blob_site *)&blob->scopes[blob->scope_count];
}

const struct blob_site *hotspot_blob_site(const struct hotspot_blob *blob, uint32_t offset)
{
    const struct blob_site *sites = sites_of(blob);
    size_t low = 0, high = blob->site_count;

    while (low < high) {
        size_t middle = (low + high) / 2;

        if (sites[middle].offset < offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low < blob->site_count ? &sites[low] : NULL;
}

const struct blob_span *hotspot_blob_span(const struct hotspot_blob *blob, uint32_t offset)
{
    const struct blob_span *spans = (const struct blob_span *)&sites_of(blob)[blob->site_count];

    for (size_t i = 0; i < blob->span_count; i++)
        if (spans[i].end > offset)
            return &spans[i];
    return NULL;
}

bool hotspot_code_name_scope(struct hotspot_code *code, struct hotspot_blob *blob,
                             struct blob_scope *scope)
{
    if (scope->is_named)
        return true;

    /* Code keeps its methods' classes loaded, so what is read during its life is right. */
    struct hotspot_method *method = hotspot_methods_known(code->methods, scope->address);
    if (!method || method->checked_ns < blob->loaded_ns || method->checked_ns > blob->checked_ns ||
        !blob->method) {
        method = hotspot_methods_read(code->methods, scope->address);
        if (!method || !is_still_there(code, blob, true))
            return false;
    }
    scope->frame = hotspot_method_frame(method, scope->bci);
    scope->is_named = true;
    if (!method->is_permanent)
        blob->methods_since_ns = MAX(blob->methods_since_ns, method->since_ns);
    return true;
}
