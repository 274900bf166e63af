#include "runtimes/hotspot_layout.h"

#include "base/alloc.h"
#include "base/text.h"

#include <errno.h>

#define TABLE_ENTRIES_MAX 4096
#define NAME_MAX_BYTES 64
#define PAGE_BYTES 4096
#define PAGES_CACHED 64

struct field_entry {
    uint64_t type, name, field_type;
    int32_t is_static;
    uint64_t offset, address;
};

struct type_entry {
    uint64_t name, superclass;
    int32_t traits[3];
    uint64_t size;
};

/* A NULL field stands for the type's size. */
static const struct wanted {
    const char *type, *field;
    size_t at;
    unsigned first, last; /* versions */
} wanted[] = {
#define IN(first, last, member, type, field)                              \
    {                                                                     \
        type, field, offsetof(struct hotspot_layout, member), first, last \
    }
#define ALL(member, type, field) IN(8, 25, member, type, field)
    ALL(statics.version, "Abstract_VM_Version", "_vm_major_version"),
    ALL(statics.thread_count, "Threads", "_number_of_threads"),
    IN(8, 8, statics.heap, "CodeCache", "_heap"),
    IN(11, 25, statics.heaps, "CodeCache", "_heaps"),
    ALL(statics.interpreter, "AbstractInterpreter", "_code"),
    ALL(statics.call_stub_return, "StubRoutines", "_call_stub_return_address"),
    ALL(statics.counters, "PerfMemory", "_prologue"),
    IN(8, 11, statics.object_class, "SystemDictionary",
       "_well_known_klasses[SystemDictionary::Object_klass_knum]"),
    IN(17, 25, statics.object_class, "vmClasses",
       "_klasses[static_cast<int>(vmClassID::Object_klass_knum)]"),
    IN(8, 11, array.length, "GenericGrowableArray", "_len"),
    IN(17, 25, array.length, "GrowableArrayBase", "_len"),
    ALL(array.items, "GrowableArray<int>", "_data"),
    ALL(heap.memory, "CodeHeap", "_memory"),
    ALL(heap.segment_map, "CodeHeap", "_segmap"),
    ALL(heap.segment_shift, "CodeHeap", "_log2_segment_size"),
    ALL(heap.low, "VirtualSpace", "_low"),
    ALL(heap.high_boundary, "VirtualSpace", "_high_boundary"),
    ALL(heap.block_size, "HeapBlock", NULL),
    ALL(heap.block_used, "HeapBlock::Header", "_used"),
    ALL(interpreter.buffer, "StubQueue", "_stub_buffer"),
    ALL(interpreter.end, "StubQueue", "_queue_end"),
    ALL(interpreter.codelet_size, "InterpreterCodelet", "_size"),
    ALL(blob.name, "CodeBlob", "_name"),
    ALL(blob.size, "CodeBlob", "_size"),
    ALL(blob.frame_words, "CodeBlob", "_frame_size"),
    IN(8, 8, blob.code, "CodeBlob", "_code_offset"),
    IN(11, 21, blob.code, "CodeBlob", "_code_begin"),
    IN(25, 25, blob.code, "CodeBlob", "_code_offset"),
    ALL(nmethod.size, "nmethod", NULL),
    IN(8, 8, nmethod.method, "nmethod", "_method"),
    IN(11, 21, nmethod.method, "CompiledMethod", "_method"),
    IN(25, 25, nmethod.method, "nmethod", "_method"),
    ALL(nmethod.compile_id, "nmethod", "_compile_id"),
    ALL(nmethod.entry_bci, "nmethod", "_entry_bci"),
    IN(8, 21, nmethod.verified_entry, "nmethod", "_verified_entry_point"),
    IN(25, 25, nmethod.verified_entry, "nmethod", "_verified_entry_offset"),
    ALL(nmethod.osr_entry, "nmethod", "_osr_entry_point"),
    ALL(nmethod.stubs, "nmethod", "_stub_offset"),
    IN(8, 8, nmethod.deopt_handler, "nmethod", "_deoptimize_offset"),
    IN(11, 21, nmethod.deopt_handler, "CompiledMethod", "_deopt_handler_begin"),
    IN(25, 25, nmethod.deopt_handler, "nmethod", "_deopt_handler_offset"),
    IN(8, 8, nmethod.deopt_mh_handler, "nmethod", "_deoptimize_mh_offset"),
    IN(11, 21, nmethod.deopt_mh_handler, "CompiledMethod", "_deopt_mh_handler_begin"),
    IN(25, 25, nmethod.deopt_mh_handler, "nmethod", "_deopt_mh_handler_offset"),
    ALL(nmethod.original_pc, "nmethod", "_orig_pc_offset"),
    IN(8, 21, nmethod.metadata, "nmethod", "_metadata_offset"),
    IN(8, 8, nmethod.scopes, "nmethod", "_scopes_data_offset"),
    IN(11, 21, nmethod.scopes, "CompiledMethod", "_scopes_data_begin"),
    IN(25, 25, nmethod.scopes, "nmethod", "_scopes_data_offset"),
    ALL(nmethod.pcs, "nmethod", "_scopes_pcs_offset"),
    IN(8, 21, nmethod.dependencies, "nmethod", "_dependencies_offset"),
    IN(25, 25, nmethod.immutable, "nmethod", "_immutable_data"),
    IN(25, 25, nmethod.immutable_size, "nmethod", "_immutable_data_size"),
    IN(25, 25, nmethod.mutable, "CodeBlob", "_mutable_data"),
    IN(25, 25, nmethod.mutable_size, "CodeBlob", "_mutable_data_size"),
    IN(25, 25, nmethod.relocation_size, "CodeBlob", "_relocation_size"),
    ALL(method.constant, "Method", "_constMethod"),
    ALL(constant.size, "ConstMethod", NULL),
    ALL(constant.words, "ConstMethod", "_constMethod_size"),
    ALL(constant.pool, "ConstMethod", "_constants"),
    IN(8, 17, constant.flags, "ConstMethod", "_flags"),
    IN(21, 25, constant.flags, "ConstMethod", "_flags._flags"),
    ALL(constant.code_size, "ConstMethod", "_code_size"),
    ALL(constant.name_index, "ConstMethod", "_name_index"),
    ALL(pool.size, "ConstantPool", NULL),
    ALL(pool.cache, "ConstantPool", "_cache"),
    ALL(pool.holder, "ConstantPool", "_pool_holder"),
    IN(17, 25, pool.source_index, "ConstantPool", "_source_file_name_index"),
    ALL(klass.name, "Klass", "_name"),
    IN(8, 8, klass.loader, "InstanceKlass", "_class_loader_data"),
    IN(11, 25, klass.loader, "Klass", "_class_loader_data"),
    IN(8, 11, klass.source_index, "InstanceKlass", "_source_file_name_index"),
    ALL(klass.older_loader, "ClassLoaderData", "_next"),
    ALL(symbol.length, "Symbol", "_length"),
    ALL(symbol.text, "Symbol", "_body"),
#undef ALL
#undef IN
};

/* The tables and their thousands of names lie in a few pages. */
struct table_reader {
    struct runtime_process *process;
    uint64_t numbers[PAGES_CACHED];
    uint8_t pages[PAGES_CACHED][PAGE_BYTES];
    bool found[ARRAY_SIZE(wanted)];
    uint64_t values[ARRAY_SIZE(wanted)];
};

uint64_t hotspot_peek(struct runtime_process *process, uint64_t address, size_t size)
{
    uint64_t value = 0;

    return runtime_read(process, address, &value, size) ? value : 0;
}

static bool read_cached(struct table_reader *reader, uint64_t address, void *out, size_t size)
{
    for (size_t done = 0, part; done < size; done += part, address += part) {
        uint64_t number = address / PAGE_BYTES;
        size_t slot = number % PAGES_CACHED;

        if (!number)
            return false;
        if (reader->numbers[slot] != number) {
            reader->numbers[slot] = 0;
            if (!runtime_read(reader->process, number * PAGE_BYTES, reader->pages[slot],
                              PAGE_BYTES))
                return false;
            reader->numbers[slot] = number;
        }
        part = MIN(size - done, PAGE_BYTES - address % PAGE_BYTES);
        memcpy((uint8_t *)out + done, reader->pages[slot] + address % PAGE_BYTES, part);
    }
    return true;
}

static bool read_name(struct table_reader *reader, uint64_t address, char *out)
{
    out[NAME_MAX_BYTES - 1] = 0;
    return read_cached(reader, address, out, NAME_MAX_BYTES - 1);
}

static void offer(struct table_reader *reader, const char *type, const char *field, uint64_t value)
{
    for (size_t i = 0; i < ARRAY_SIZE(wanted); i++)
        if (!field == !wanted[i].field && streq(type, wanted[i].type) &&
            (!field || streq(field, wanted[i].field))) {
            reader->found[i] = true;
            reader->values[i] = value;
        }
}

static bool read_tables(struct table_reader *reader, uint64_t structs, uint64_t types)
{
    char type[NAME_MAX_BYTES], name[NAME_MAX_BYTES];
    struct field_entry field;
    struct type_entry entry;

    for (size_t i = 0; i < TABLE_ENTRIES_MAX; i++) {
        if (!read_cached(reader, structs + i * sizeof(field), &field, sizeof(field)))
            return false;
        if (!field.type)
            break;
        if (read_name(reader, field.type, type) && read_name(reader, field.name, name))
            offer(reader, type, name, field.is_static ? field.address : field.offset);
    }
    for (size_t i = 0; i < TABLE_ENTRIES_MAX; i++) {
        if (!read_cached(reader, types + i * sizeof(entry), &entry, sizeof(entry)))
            return false;
        if (!entry.name)
            break;
        if (read_name(reader, entry.name, type))
            offer(reader, type, NULL, entry.size);
    }
    return true;
}

static bool is_static(const struct wanted *row)
{
    return row->at < offsetof(struct hotspot_layout, array);
}

static bool fill(const struct table_reader *reader, struct hotspot_layout *layout, bool statics)
{
    bool is_whole = true;

    for (size_t i = 0; i < ARRAY_SIZE(wanted); i++) {
        const struct wanted *row = &wanted[i];
        uint64_t value = reader->values[i];

        if (!statics && (layout->version < row->first || layout->version > row->last))
            continue;
        if (reader->found[i] && (is_static(row) || value <= HOTSPOT_HEADER_MAX - 64))
            memcpy((uint8_t *)layout + row->at, &value, sizeof(value));
        else
            is_whole = false;
    }
    return is_whole;
}

void hotspot_layout_move(struct hotspot_layout *layout, uint64_t bias)
{
    for (size_t at = offsetof(struct hotspot_layout, statics);
         at < offsetof(struct hotspot_layout, array); at += sizeof(uint64_t)) {
        uint64_t *address = (uint64_t *)((uint8_t *)layout + at);

        *address += *address ? bias : 0;
    }
}

bool hotspot_has_started(struct runtime_process *process, const struct hotspot_layout *layout)
{
    /* The second thread is started by Java code, so all that runs Java code is ready by then. */
    return hotspot_peek(process, layout->statics.thread_count, 4) >= 2;
}

/* RET gets what the tables have of any version's fields. */
static bool read_if_started(struct table_reader *reader, struct runtime_process *process,
                            uint64_t structs, uint64_t types, struct hotspot_layout *ret)
{
    memset(reader, 0, sizeof(*reader));
    reader->process = process;
    *ret = (struct hotspot_layout){0};
    if (!read_tables(reader, hotspot_peek(process, structs, 8), hotspot_peek(process, types, 8)))
        return false;
    fill(reader, ret, true);
    return ret->statics.version &&
           (!ret->statics.thread_count || hotspot_has_started(process, ret));
}

int hotspot_layout_read(struct runtime_process *process, uint64_t structs, uint64_t types,
                        struct hotspot_layout *ret)
{
    _cleanup_free_ struct table_reader *reader = xnew(struct table_reader);
    struct hotspot_layout any;

    *ret = (struct hotspot_layout){0};
    /* The JVM may have started only while its tables were read, so a second reading counts. */
    for (int i = 0; i < 2; i++)
        if (!read_if_started(reader, process, structs, types, &any))
            return -EAGAIN;
    ret->version = (unsigned)hotspot_peek(process, any.statics.version, 4);
    /* Up to Java 8, which has a single code heap, HotSpot counted its versions apart: 25 is 8. */
    if (any.statics.heap)
        ret->version -= 17;
    switch (ret->version) {
    case 8:
    case 11:
    case 17:
    case 21:
    case 25:
        return fill(reader, ret, false) ? 0 : -ENOTSUP;
    default:
        return -ENOTSUP;
    }
}
