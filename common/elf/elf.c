#include "elf/elf.h"

#include "base/error.h"
#include "base/file.h"

#include <pthread.h>
#include <string.h>
#include <sys/stat.h>
#define XXH_INLINE_ALL
#include <xxhash.h>
#include <zstd.h>

#define NOTES_MAX_BYTES (64 * KiB)
#define SECTION_NAMES_MAX_BYTES (4 * MiB)
#define KEY_BLOCK_BYTES (64 * KiB)
#define KEY_BLOCKS_MAX 1024
#define COMPRESSED_WITH_ZSTD 2 /* ELFCOMPRESS_ZSTD, from glibc 2.37 */

/* Apart from the file, because reading a section of a const file adds to it. */
struct elf_unpacked {
    ARRAY(void *) sections;
};

static void start_libelf(void)
{
    (void)elf_version(EV_CURRENT);
}

int elf_file_read(const struct elf_file *file, uint64_t offset, void *out, size_t size)
{
    if (offset > file->size || size > file->size - offset)
        return fail(-ENODATA, "the ELF file ends before the data that it describes");
    if (!file->image)
        return pread_all(file->fd, out, size, offset);
    memcpy(out, file->image + offset, size);
    return 0;
}

/* libelf allocates for each section as it opens a file, and extended numbering allows billions. */
static int check_identity(const struct elf_file *file)
{
    union {
        unsigned char ident[EI_NIDENT];
        Elf32_Ehdr narrow;
        Elf64_Ehdr wide;
    } header;

    if (file->size < sizeof(header))
        return fail(-ENOEXEC, "not an ELF file");
    int r = elf_file_read(file, 0, &header, sizeof(header));
    if (r < 0)
        return r;
    if (memcmp(header.ident, ELFMAG, SELFMAG) != 0)
        return fail(-ENOEXEC, "not an ELF file");

    bool extended = header.ident[EI_CLASS] == ELFCLASS32
                        ? header.narrow.e_shoff && !header.narrow.e_shnum
                        : header.wide.e_shoff && !header.wide.e_shnum;
    if (extended)
        return fail(-ENOEXEC, "the ELF file has more than %d sections", ELF_SECTIONS_MAX);
    return 0;
}

static void read_build_id(struct elf_file *file, uint64_t offset, uint64_t size)
{
    if (file->build_id.size || size == 0 || size > NOTES_MAX_BYTES)
        return;

    _cleanup_free_ void *notes = xmalloc(size);
    struct build_id id;

    if (elf_file_read(file, offset, notes, size) >= 0 && build_id_from_notes(notes, size, &id))
        file->build_id = id;
}

static void add_segment(struct elf_file *file, const GElf_Phdr *header)
{
    if (header->p_offset >= file->size)
        return;

    struct elf_segment segment = {
        .address = header->p_vaddr,
        .offset = header->p_offset,
        .size = MIN(header->p_filesz, file->size - header->p_offset),
        .executable = header->p_flags & PF_X,
    };
    if (segment.size && segment.size <= UINT64_MAX - segment.address)
        array_push(&file->segments, segment);
}

static int read_program_headers(struct elf_file *file)
{
    if (file->header.e_phnum > ELF_SEGMENTS_MAX)
        return fail(-ENOEXEC, "the ELF file has more than %d segments", ELF_SEGMENTS_MAX);

    for (int i = 0; i < file->header.e_phnum; i++) {
        GElf_Phdr header;

        if (!gelf_getphdr(file->elf, i, &header))
            return fail(-ENOEXEC, "bad ELF program headers: %s", elf_errmsg(-1));
        if (header.p_type == PT_LOAD)
            add_segment(file, &header);
        else if (header.p_type == PT_NOTE)
            read_build_id(file, header.p_offset, header.p_filesz);
    }
    return 0;
}

/* Go's linker leaves the build id out of PT_NOTE, and a debug file's offsets there may be stale. */
static void read_note_sections(struct elf_file *file)
{
    GElf_Shdr header;

    if (elf_file_section(file, ".note.gnu.build-id", &header) && header.sh_type == SHT_NOTE)
        read_build_id(file, header.sh_offset, header.sh_size);
}

static int parse(struct elf_file *file)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int r = check_identity(file);

    if (r < 0)
        return r;
    pthread_once(&once, start_libelf);
    file->unpacked = xnew(struct elf_unpacked);
    file->elf = file->image
                    ? elf_memory((char *)file->image, file->size)
                    : elf_begin(file->fd, file->is_mapped ? ELF_C_READ_MMAP : ELF_C_READ, NULL);
    if (!file->elf || !gelf_getehdr(file->elf, &file->header))
        return fail(-ENOEXEC, "bad ELF header: %s", elf_errmsg(-1));
    read_note_sections(file);
    return read_program_headers(file);
}

static int open_file(int fd, bool is_mapped, struct elf_file **ret)
{
    struct stat status;

    if (fstat(fd, &status) < 0)
        return fail_errno("cannot examine an ELF file");
    if (!S_ISREG(status.st_mode))
        return fail(-ENOEXEC, "not a regular file");

    _cleanup_(elf_file_freep) struct elf_file *file = xnew(struct elf_file);
    file->fd = fd;
    file->is_mapped = is_mapped;
    file->size = (uint64_t)status.st_size;
    int r = parse(file);
    if (r < 0)
        return r;
    *ret = take_ptr(&file);
    return 0;
}

int elf_file_open(int fd, struct elf_file **ret)
{
    return open_file(fd, false, ret);
}

int elf_file_map(int fd, struct elf_file **ret)
{
    return open_file(fd, true, ret);
}

int elf_file_from_memory(const void *data, size_t size, struct elf_file **ret)
{
    _cleanup_(elf_file_freep) struct elf_file *file = xnew(struct elf_file);

    file->fd = -1;
    file->image = xmemdup(data, size);
    file->size = size;
    int r = parse(file);
    if (r < 0)
        return r;
    *ret = take_ptr(&file);
    return 0;
}

void elf_file_free(struct elf_file *file)
{
    if (!file)
        return;
    elf_end(file->elf);
    if (file->unpacked) {
        array_for_each (section, &file->unpacked->sections)
            free(*section);
        array_free(&file->unpacked->sections);
        free(file->unpacked);
    }
    array_free(&file->segments);
    free(file->image);
    free(file);
}

int elf_file_content_key(const struct elf_file *file, struct build_id *ret)
{
    _cleanup_free_ uint8_t *block = xmalloc(KEY_BLOCK_BYTES);
    uint64_t stride = MAX(KEY_BLOCK_BYTES, (file->size + KEY_BLOCKS_MAX - 1) / KEY_BLOCKS_MAX);
    XXH128_canonical_t key;
    XXH3_state_t state = {0};

    XXH3_128bits_reset_withSeed(&state, file->size);
    for (uint64_t offset = 0; offset < file->size; offset += stride) {
        size_t size = MIN(KEY_BLOCK_BYTES, file->size - offset);
        int r = elf_file_read(file, offset, block, size);

        if (r < 0)
            return r;
        XXH3_128bits_update(&state, block, size);
    }
    XXH128_canonicalFromHash(&key, XXH3_128bits_digest(&state));
    *ret = build_id_from(key.digest, CONTENT_KEY_SIZE);
    ret->is_content_key = true;
    return 0;
}

int elf_file_identify(const struct elf_file *file, struct build_id *ret)
{
    if (!file->build_id.size)
        return elf_file_content_key(file, ret);
    *ret = file->build_id;
    return 0;
}

const struct elf_segment *elf_file_segment_at(const struct elf_file *file, uint64_t address)
{
    array_for_each (segment, &file->segments) {
        if (address - segment->address < segment->size)
            return segment;
    }
    return NULL;
}

const char *elf_file_section_name(const struct elf_file *file, const GElf_Shdr *header)
{
    GElf_Shdr names;
    size_t index;

    if (elf_getshdrstrndx(file->elf, &index) < 0 ||
        !gelf_getshdr(elf_getscn(file->elf, index), &names) ||
        names.sh_size > SECTION_NAMES_MAX_BYTES || (names.sh_flags & SHF_COMPRESSED))
        return "";

    const char *name = elf_strptr(file->elf, index, header->sh_name);
    return name ? name : "";
}

Elf_Scn *elf_file_section(const struct elf_file *file, const char *name, GElf_Shdr *ret_header)
{
    for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
        GElf_Shdr header;

        if (!gelf_getshdr(section, &header) ||
            strcmp(elf_file_section_name(file, &header), name) != 0)
            continue;
        if (ret_header)
            *ret_header = header;
        return section;
    }
    return NULL;
}

/* libelf knows zstd only from 0.189 on, so it is shown the section as if that had been plain. */
static bool unpack_zstd_section(const struct elf_file *file, Elf_Scn *section, GElf_Shdr *header,
                                size_t size)
{
    size_t skipped = gelf_fsize(file->elf, ELF_T_CHDR, 1, EV_CURRENT);
    Elf_Data *data = elf_getdata(section, NULL), *raw = elf_rawdata(section, NULL);
    _cleanup_free_ void *plain = malloc(MAX(size, 1));

    if (!data || !raw || data->d_size < skipped || !plain ||
        ZSTD_decompress(plain, size, (uint8_t *)data->d_buf + skipped, data->d_size - skipped) !=
            size)
        return false;
    header->sh_flags &= ~(GElf_Xword)SHF_COMPRESSED;
    header->sh_size = size;
    if (!gelf_update_shdr(section, header))
        return false;
    /* libdw takes one or the other, depending on its version. */
    data->d_buf = raw->d_buf = plain;
    data->d_size = raw->d_size = size;
    data->d_type = raw->d_type = ELF_T_BYTE;
    array_push(&file->unpacked->sections, take_ptr(&plain));
    return true;
}

static bool unpack_section(const struct elf_file *file, Elf_Scn *section, uint64_t max_bytes)
{
    GElf_Shdr header;
    GElf_Chdr packed;

    if (!section || !gelf_getshdr(section, &header) || header.sh_type == SHT_NOBITS ||
        header.sh_size > max_bytes)
        return false;
    if (!(header.sh_flags & SHF_COMPRESSED))
        return true;
    if (!gelf_getchdr(section, &packed) || packed.ch_size > max_bytes)
        return false;
    if (packed.ch_type == COMPRESSED_WITH_ZSTD)
        return unpack_zstd_section(file, section, &header, packed.ch_size);
    return elf_compress(section, 0, 0) >= 0;
}

Elf_Data *elf_file_section_data(const struct elf_file *file, Elf_Scn *section, uint64_t max_bytes)
{
    Elf_Data *data = unpack_section(file, section, max_bytes) ? elf_getdata(section, NULL) : NULL;

    return data && data->d_buf && data->d_size ? data : NULL;
}

struct cursor elf_file_section_cursor(const struct elf_file *file, Elf_Scn *section,
                                      uint64_t max_bytes)
{
    Elf_Data *data = elf_file_section_data(file, section, max_bytes);
    struct cursor cursor = cursor_over(data ? data->d_buf : NULL, data ? data->d_size : 0);

    cursor.swap = elf_file_is_swapped(file);
    return cursor;
}

Elf_Scn *elf_file_next_section(const struct elf_file *file, Elf_Scn *section, uint32_t type,
                               GElf_Shdr *ret_header)
{
    while ((section = elf_nextscn(file->elf, section)))
        if (gelf_getshdr(section, ret_header) && ret_header->sh_type == type)
            return section;
    return NULL;
}

bool elf_file_linked_section(const struct elf_file *file, const GElf_Shdr *header, GElf_Shdr *ret)
{
    Elf_Scn *section = elf_getscn(file->elf, header->sh_link);

    return section && gelf_getshdr(section, ret);
}

bool elf_file_is_swapped(const struct elf_file *file)
{
    return (file->header.e_ident[EI_DATA] == ELFDATA2LSB) !=
           (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);
}
