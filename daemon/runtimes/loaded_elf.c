#include "runtimes/loaded_elf.h"

#include <elf.h>
#include <errno.h>
#include <string.h>
#include <xxhash.h>

#if defined(__aarch64__)
#define OWN_MACHINE EM_AARCH64
#else
#define OWN_MACHINE EM_X86_64
#endif

#define SEGMENTS_MAX 32
#define DYNAMIC_ENTRIES_MAX 256
#define NOTES_MAX_BYTES 256
#define HASH_CHAIN_MAX 256
#define SYMBOL_NAME_BYTES 256

/* Version 1, a pc-relative pointer, a 32-bit count, and 32-bit offsets from the table. */
#define FRAME_INDEX_FORM 0x3b031b01
#define FRAME_INDEX_HEAD_BYTES 12

struct headers {
    Elf64_Ehdr file;
    Elf64_Phdr segments[SEGMENTS_MAX];
};

static bool read_headers(struct runtime_process *process, uint64_t address, struct headers *ret)
{
    const Elf64_Ehdr *file = &ret->file;

    *ret = (struct headers){0};
    return runtime_read(process, address, &ret->file, sizeof(ret->file)) &&
           memcmp(file->e_ident, ELFMAG, SELFMAG) == 0 && file->e_ident[EI_CLASS] == ELFCLASS64 &&
           file->e_machine == OWN_MACHINE && file->e_phnum <= SEGMENTS_MAX &&
           runtime_read(process, address + file->e_phoff, ret->segments,
                        file->e_phnum * sizeof(Elf64_Phdr));
}

/* False unless the headers at ADDRESS put OFFSET at START. */
static bool place(const struct headers *headers, uint64_t address, uint64_t start, uint64_t offset,
                  struct runtime_binary *ret)
{
    bool has_first = false, fits = false;

    *ret = (struct runtime_binary){.text_start = UINT64_MAX};
    for (size_t i = 0; i < headers->file.e_phnum; i++) {
        const Elf64_Phdr *segment = &headers->segments[i];

        if (segment->p_type != PT_LOAD)
            continue;
        if (!has_first)
            ret->bias = address - (segment->p_vaddr - segment->p_offset);
        has_first = true;
        if (!(segment->p_flags & PF_X))
            continue;
        ret->text_start = MIN(ret->text_start, ret->bias + segment->p_vaddr);
        ret->text_end = MAX(ret->text_end, ret->bias + segment->p_vaddr + segment->p_memsz);
        fits |= ret->bias + segment->p_vaddr - segment->p_offset == start - offset;
    }
    return fits;
}

/* glibc relocates these entries in place, and musl does not. */
static uint64_t relocated(const struct runtime_binary *binary, uint64_t pointer)
{
    return pointer < binary->bias ? pointer + binary->bias : pointer;
}

static int read_dynamic(struct runtime_process *process, const Elf64_Phdr *segment,
                        struct runtime_binary *binary)
{
    Elf64_Dyn entries[DYNAMIC_ENTRIES_MAX];
    size_t count = MIN(segment->p_memsz / sizeof(*entries), DYNAMIC_ENTRIES_MAX);

    runtime_read(process, binary->bias + segment->p_vaddr, entries, count * sizeof(*entries));
    for (size_t i = 0; i < count && entries[i].d_tag != DT_NULL; i++) {
        uint64_t address = relocated(binary, entries[i].d_un.d_ptr);

        if (entries[i].d_tag == DT_SYMTAB)
            binary->symbols = address;
        else if (entries[i].d_tag == DT_STRTAB)
            binary->strings = address;
        else if (entries[i].d_tag == DT_GNU_HASH)
            binary->gnu_hash = address;
        else if (entries[i].d_tag == DT_HASH)
            binary->hash = address;
        else if (entries[i].d_tag == DT_INIT_ARRAY)
            binary->init_array = address;
    }
    return binary->symbols && binary->strings && (binary->gnu_hash || binary->hash) ? 0 : -EAGAIN;
}

static int read_segments(struct runtime_process *process, const struct headers *headers,
                         struct runtime_binary *binary, uint64_t *hash)
{
    int r = -ENOEXEC;

    *hash = XXH3_64bits(headers, sizeof(*headers));
    for (size_t i = 0; i < headers->file.e_phnum; i++) {
        const Elf64_Phdr *segment = &headers->segments[i];
        uint8_t notes[NOTES_MAX_BYTES];
        size_t size = MIN(segment->p_filesz, sizeof(notes));

        if (segment->p_type == PT_DYNAMIC)
            r = read_dynamic(process, segment, binary);
        else if (segment->p_type == PT_GNU_EH_FRAME)
            binary->frame_index = binary->bias + segment->p_vaddr;
        else if (segment->p_type == PT_NOTE &&
                 runtime_read(process, binary->bias + segment->p_vaddr, notes, size))
            *hash = XXH3_64bits_withSeed(notes, size, *hash);
    }
    return r;
}

int loaded_elf_open(struct runtime_process *process, uint64_t start, uint64_t offset,
                    struct runtime_binary *ret, uint64_t *ret_hash)
{
    /* Some linkers leave a page or two more between segments in memory than in the file. */
    static const uint64_t gaps[] = {0, 4 * KiB, 8 * KiB, 64 * KiB, 128 * KiB, 2 * MiB, 4 * MiB};
    struct headers headers;

    for (size_t i = 0; i < ARRAY_SIZE(gaps); i++) {
        uint64_t address = start - offset - gaps[i];

        if (read_headers(process, address, &headers) &&
            place(&headers, address, start, offset, ret))
            return read_segments(process, &headers, ret, ret_hash);
    }
    /* A process that has ended says nothing about its file. */
    return runtime_read(process, start, &headers, 1) ? -ENOEXEC : -EAGAIN;
}

/* Relocation begins once all is mapped, and moves the address of the first constructor. */
bool loaded_elf_is_mapped(struct runtime_process *process, const struct runtime_binary *binary)
{
    return !binary->bias || !binary->init_array ||
           runtime_read_word(process, binary->init_array) >= binary->text_end - binary->bias;
}

static uint32_t read_u32(struct runtime_process *process, uint64_t table, uint64_t index)
{
    uint32_t value;

    runtime_read(process, table + index * sizeof(value), &value, sizeof(value));
    return value;
}

static struct runtime_symbol symbol_if_named(struct runtime_process *process,
                                             const struct runtime_binary *binary, uint64_t index,
                                             const char *name)
{
    char text[SYMBOL_NAME_BYTES];
    size_t size = strlen(name) + 1;
    Elf64_Sym symbol;

    if (size > sizeof(text) ||
        !runtime_read(process, binary->symbols + index * sizeof(symbol), &symbol, sizeof(symbol)) ||
        symbol.st_shndx == SHN_UNDEF ||
        !runtime_read(process, binary->strings + symbol.st_name, text, size) ||
        memcmp(text, name, size) != 0)
        return (struct runtime_symbol){0};
    return (struct runtime_symbol){binary->bias + symbol.st_value, symbol.st_size};
}

static struct runtime_symbol find_by_gnu_hash(struct runtime_process *process,
                                              const struct runtime_binary *binary, const char *name)
{
    struct {
        uint32_t buckets, first_symbol, filter_words, filter_shift;
    } head;
    struct runtime_symbol found = {0};
    uint32_t hash = 5381, index, entry = 0;
    uint64_t table;

    for (const char *at = name; *at; at++)
        hash = hash * 33 + (uint8_t)*at;
    if (!runtime_read(process, binary->gnu_hash, &head, sizeof(head)) || !head.buckets)
        return found;
    table = binary->gnu_hash + sizeof(head) + head.filter_words * sizeof(uint64_t);
    index = read_u32(process, table, hash % head.buckets);
    /* The lowest bit of an entry ends its chain. */
    for (int i = 0; index && !(entry & 1) && !found.address && i < HASH_CHAIN_MAX; i++, index++) {
        entry = read_u32(process, table, (uint64_t)head.buckets + index - head.first_symbol);
        if ((entry | 1) == (hash | 1))
            found = symbol_if_named(process, binary, index, name);
    }
    return found;
}

static struct runtime_symbol find_by_hash(struct runtime_process *process,
                                          const struct runtime_binary *binary, const char *name)
{
    uint32_t buckets = read_u32(process, binary->hash, 0), hash = 0, index;
    struct runtime_symbol found = {0};

    for (const char *at = name; *at; at++) {
        hash = (hash << 4) + (uint8_t)*at;
        hash = (hash ^ (hash >> 24 & 0xf0)) & 0x0fffffff;
    }
    index = buckets ? read_u32(process, binary->hash, 2ULL + hash % buckets) : 0;
    for (int i = 0; index && !found.address && i < HASH_CHAIN_MAX; i++) {
        found = symbol_if_named(process, binary, index, name);
        index = read_u32(process, binary->hash, 2ULL + buckets + index);
    }
    return found;
}

struct runtime_symbol runtime_symbol(struct runtime_process *process,
                                     const struct runtime_binary *binary, const char *name)
{
    return binary->gnu_hash ? find_by_gnu_hash(process, binary, name)
                            : find_by_hash(process, binary, name);
}

/* Field 0 of an entry is the start of a function, and field 1 its description. */
static uint64_t frame_index_at(struct runtime_process *process, uint64_t index, uint64_t entry,
                               unsigned field)
{
    return index +
           (uint64_t)(int32_t)read_u32(process, index + FRAME_INDEX_HEAD_BYTES, 2 * entry + field);
}

struct runtime_symbol runtime_function_around(struct runtime_process *process,
                                              const struct runtime_binary *binary, uint64_t address)
{
    uint64_t index = binary->frame_index, low = 0, high = read_u32(process, index, 2);
    struct runtime_symbol found;

    if (read_u32(process, index, 0) != FRAME_INDEX_FORM || !high)
        return (struct runtime_symbol){0};
    while (high - low > 1) {
        uint64_t middle = low + (high - low) / 2;

        if (frame_index_at(process, index, middle, 0) <= address)
            low = middle;
        else
            high = middle;
    }
    found.address = frame_index_at(process, index, low, 0);
    /* After the entry's length, its CIE and its start, which compilers write in 32 bits each. */
    found.size = read_u32(process, frame_index_at(process, index, low, 1), 3);
    return address - found.address < found.size ? found : (struct runtime_symbol){0};
}
