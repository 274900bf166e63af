/* Where a HotSpot JVM keeps things, from the tables that it exports for debuggers. */
#pragma once

#include "runtimes/walker.h"

/* The headers of the JVM's objects are read whole, and none is larger. */
#define HOTSPOT_HEADER_MAX 512

/*
 * Offsets of fields, sizes of types and addresses of static fields. An offset leaves room for a
 * word within HOTSPOT_HEADER_MAX. What a version does not have is 0.
 */
struct hotspot_layout {
    unsigned version;
    struct {
        uint64_t version, thread_count, heap, heaps, interpreter, call_stub_return, counters;
        uint64_t object_class;
    } statics;
    struct {
        uint64_t length, items;
    } array;
    struct {
        uint64_t memory, segment_map, segment_shift, low, high_boundary, block_size, block_used;
    } heap;
    struct {
        uint64_t buffer, end, codelet_size;
    } interpreter;
    struct {
        uint64_t name, size, frame_words, code;
    } blob;
    struct {
        uint64_t size, method, compile_id, entry_bci, verified_entry, osr_entry, stubs;
        uint64_t deopt_handler, deopt_mh_handler, original_pc;
        uint64_t metadata, scopes, pcs, dependencies;
        uint64_t immutable, immutable_size, mutable, mutable_size, relocation_size;
    } nmethod;
    struct {
        uint64_t constant;
    } method;
    struct {
        uint64_t size, words, pool, flags, code_size, name_index;
    } constant;
    struct {
        uint64_t size, cache, holder, source_index;
    } pool;
    struct {
        uint64_t name, loader, source_index, older_loader;
    } klass;
    struct {
        uint64_t length, text;
    } symbol;
};

/*
 * STRUCTS and TYPES are the addresses of gHotSpotVMStructs and gHotSpotVMTypes. Returns -EAGAIN
 * while the JVM is starting, and -ENOTSUP for a version that is not known, which RET then holds if
 * it could be read.
 */
int hotspot_layout_read(struct runtime_process *process, uint64_t structs, uint64_t types,
                        struct hotspot_layout *ret);

/* Adds BIAS to the addresses. */
void hotspot_layout_move(struct hotspot_layout *layout, uint64_t bias);

bool hotspot_has_started(struct runtime_process *process, const struct hotspot_layout *layout);

/* A field of SIZE bytes in a HEADER of HOTSPOT_HEADER_MAX. */
static inline uint64_t hotspot_field(const uint8_t *header, uint64_t offset, size_t size)
{
    uint64_t value = 0;

    memcpy(&value, header + offset, size);
    return value;
}

/* A number of SIZE bytes in the JVM, or 0 if it cannot be read. */
uint64_t hotspot_peek(struct runtime_process *process, uint64_t address, size_t size);
