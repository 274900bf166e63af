/*
 * An ELF file that anybody may have written. It is read with pread and not mapped, so a file that
 * shrinks meanwhile gives errors and not SIGBUS. One thread at a time for each elf_file.
 */
#pragma once

#include "base/array.h"
#include "base/build_id.h"
#include "base/cursor.h"

#include <gelf.h>

/* libelf holds a section whole in memory, so larger ones are treated as absent. */
#define ELF_SECTION_MAX_BYTES (256 * MiB)
#define ELF_SECTIONS_MAX 65535
#define ELF_SEGMENTS_MAX 256

/* The part of a PT_LOAD entry that lies inside the file. */
struct elf_segment {
    uint64_t address, offset, size;
    bool executable;
};

/* The members are for reading only. */
struct elf_file {
    Elf *elf;
    int fd;         /* borrowed; -1 for an image in memory */
    uint8_t *image; /* NULL for a file */
    uint64_t size;  /* when it was opened */
    bool is_mapped;
    GElf_Ehdr header;
    struct build_id build_id; /* from the GNU note; size 0 if there is none */
    ARRAY(struct elf_segment) segments;
    struct elf_unpacked *unpacked;
};

/* FD is a readable regular file, and must outlive the result. What is not ELF is -ENOEXEC. */
int elf_file_open(int fd, struct elf_file **ret);

/* The same, but sections are mapped. Only for a process that can afford to die of SIGBUS. */
int elf_file_map(int fd, struct elf_file **ret);

/* Copies DATA. */
int elf_file_from_memory(const void *data, size_t size, struct elf_file **ret);

void elf_file_free(struct elf_file *file);
DEFINE_CLEANUP(struct elf_file *, elf_file_free)

int elf_file_read(const struct elf_file *file, uint64_t offset, void *out, size_t size);

/* A hash of the file. Above 64 MiB it covers the size and 64 MiB spread evenly over the file. */
int elf_file_content_key(const struct elf_file *file, struct build_id *ret);

/* The build id, or else the content key. */
int elf_file_identify(const struct elf_file *file, struct build_id *ret);

/* The segment that holds a link-time address, or NULL. */
const struct elf_segment *elf_file_segment_at(const struct elf_file *file, uint64_t address);

/* Empty if it cannot be read. Owned by FILE. */
const char *elf_file_section_name(const struct elf_file *file, const GElf_Shdr *header);

/* The first section of that name, or NULL. RET_HEADER may be NULL. */
Elf_Scn *elf_file_section(const struct elf_file *file, const char *name, GElf_Shdr *ret_header);

/* The section after SECTION (NULL to begin) that has TYPE, or NULL. */
Elf_Scn *elf_file_next_section(const struct elf_file *file, Elf_Scn *section, uint32_t type,
                               GElf_Shdr *ret_header);

/* The section that HEADER's sh_link names. */
bool elf_file_linked_section(const struct elf_file *file, const GElf_Shdr *header, GElf_Shdr *ret);

/* Whether the file's byte order is not this machine's. */
bool elf_file_is_swapped(const struct elf_file *file);

/*
 * The contents, owned by FILE. A compressed section is decompressed in place, so libdw sees it so
 * too. NULL if SECTION is NULL, empty, damaged or larger than MAX_BYTES.
 */
Elf_Data *elf_file_section_data(const struct elf_file *file, Elf_Scn *section, uint64_t max_bytes);

/* The same in the file's byte order, and empty in place of NULL. */
struct cursor elf_file_section_cursor(const struct elf_file *file, Elf_Scn *section,
                                      uint64_t max_bytes);

/* Link-time addresses; the end is exclusive. */
struct elf_range {
    uint64_t start, end;
};

struct elf_ranges {
    struct elf_range *items;
    size_t count, capacity;
};

/* The variable-length integers of DWARF and Go. One of more than ten bytes is an overrun. */
static inline uint64_t cursor_uleb128(struct cursor *cursor)
{
    uint64_t value = 0;

    for (unsigned shift = 0; shift < 64; shift += 7) {
        uint8_t byte = cursor_u8(cursor);

        value |= (uint64_t)(byte & 0x7f) << shift;
        if (!(byte & 0x80))
            return value;
    }
    cursor->overrun = true;
    return 0;
}

/* The value in two's complement. */
static inline uint64_t cursor_sleb128(struct cursor *cursor)
{
    size_t left = cursor->left;
    uint64_t value = cursor_uleb128(cursor), bits = 7 * (left - cursor->left);

    return bits && bits < 64 && value >> (bits - 1) ? value - (1ULL << bits) : value;
}
