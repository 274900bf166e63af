/*
 * Turns addresses into names. It never gives a wrong one: a file is used only if it is the build
 * that was mapped, and a symbol only if it covers the address. Symbols are sought in each symbol
 * store, then at the recorded path, then in debug files, until one has the name. One thread at a
 * time.
 *
 * JIT symbols and BPF programs are named by records in the data, not here.
 */
#pragma once

#include "symbols/recorded_file.h"

/*
 * Added to the offset of a return address, whose lines and inlined frames are those of the call
 * before it. perf records callers so; perfcomp's own lie inside the call already.
 */
#define OFFSET_AFTER_CALL (1ULL << 63)

/* The most frames that one address becomes. */
#define RESOLVER_FRAMES_MAX 64

struct resolver;
struct resolver_binary;

/* The strings last as long as the resolver. */
struct resolved_frame {
    const char *name;        /* demangled, or "binary+0xOFFSET"; never NULL */
    const char *symbol;      /* as the binary spells it; NULL if the frame has no name */
    const char *source_file; /* NULL if unknown */
    uint32_t source_line;
    bool is_inlined; /* into the next frame */
};

enum resolver_option {
    RESOLVE_INLINED = 1 << 0,
    RESOLVE_LINES = 1 << 1,
    /* Who will wait for the servers in DEBUGINFOD_URLS, and for DWARF where no table was saved. */
    RESOLVE_FOR_PERSON = 1 << 2,
};

struct resolver *resolver_new(unsigned options);
void resolver_free(struct resolver *resolver);
DEFINE_CLEANUP(struct resolver *, resolver_free)

/*
 * For the binaries that are yet to be read: a symbol store, a build-id cache of perf's, a tree like
 * /usr/lib/debug, or a folder of binaries and debug files. Fails if PATH is no readable folder.
 * Adding one again changes nothing.
 */
int resolver_add_directory(struct resolver *resolver, const char *path);

/*
 * Before the first resolver_binary(): names stay in their files until they are asked for. That
 * takes far less memory, and a descriptor or two for each binary.
 */
void resolver_spare_memory(struct resolver *resolver);

/* Binaries of which no symbols or only some were found are sought again at their next lookup. */
void resolver_retry_missing(struct resolver *resolver);

/* The same object for the same file; the resolver owns it. Nothing is read until a lookup. */
struct resolver_binary *resolver_binary(struct resolver *resolver,
                                        const struct recorded_file *file);

/* What to call it: "libc.so.6", "[kernel.kallsyms]", "[ext4]". */
const char *resolver_binary_name(const struct resolver_binary *binary);

/*
 * Fills FRAMES, innermost first, and returns their number: 1, or more with inlined frames.
 * OFFSET is address - start + file offset of the mapping. For the kernel's own mapping, whose file
 * offset is the address of the symbol that ends its path, it is address - file offset; for a
 * module, address - start.
 */
size_t resolver_lookup(struct resolver_binary *binary, uint64_t offset,
                       struct resolved_frame frames[static RESOLVER_FRAMES_MAX]);

/* Names the binaries in which lookups found no lines or inlined frames although they were wanted.
 */
void resolver_warn_of_missing_lines(struct resolver *resolver);
