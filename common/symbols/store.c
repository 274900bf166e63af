#include "symbols/store.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "base/radix_sort.h"
#include "base/safe_open.h"
#include "base/text.h"
#include "base/thread.h"
#include "symbols/extract.h"
#include "symbols/kallsyms.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>
#include <zstd.h>

#define CHECKSUM_PREFIX "# perfcomp "
#define BLOCK_BYTES (64 * KiB)
#define PACKED_SUFFIX ".zst"
#define UNPACKED_MAX_BYTES (512 * MiB)
#define PARTIAL_PREFIX "elf-"
#define PARTIAL_FILES_MAX 4096
#define FUNCTIONS_SECTION ".perfcomp.functions"

/* Only the disk can damage a file and leave its times alone, so it is seldom read again. */
#define SOUND_FILES 256
#define SOUND_FOR_NS (60 * NS_PER_MIN)

/* File times come from a coarse clock: a second change within this may not show. */
#define FILE_TIME_STEP_NS ((int64_t)NS_PER_SEC)

/* One .text for each executable segment follows these. */
enum {
    NOTE = 1,
    STRINGS,
    SYMBOLS,
    FUNCTIONS,
    SECTION_NAMES,
    FIRST_TEXT
};

struct file_ends {
    uint64_t size;
    union {
        Elf64_Ehdr elf;
        char text[sizeof(Elf64_Ehdr) + 1];
    } head;
    char tail[SYMBOL_CHECKSUM_BYTES];
};

struct checksum_line {
    char text[SYMBOL_CHECKSUM_BYTES + 1];
};

DEFINE_CLEANUP(XXH3_state_t *, XXH3_freeState)

static struct checksum_line format_checksum(const struct symbol_check *check)
{
    struct checksum_line line;

    text_format(line.text, sizeof(line.text), CHECKSUM_PREFIX "%s %016" PRIx64 "\n",
                check->is_partial ? "part" : "full", check->hash);
    return line;
}

static int hash_file(int fd, enum symbol_file kind, uint64_t size, struct symbol_check *check)
{
    _cleanup_(XXH3_freeStatep) XXH3_state_t *state = XXH3_createState();
    _cleanup_free_ void *block = xmalloc(BLOCK_BYTES);
    uint64_t left_out = check->has_checksum ? SYMBOL_CHECKSUM_BYTES : 0;
    uint64_t at = kind == SYMBOL_FILE_KALLSYMS ? left_out : 0, end = at + size - left_out;

    if (!state)
        out_of_memory();
    XXH3_64bits_reset_withSeed(state, check->is_partial);
    for (; at < end; at += BLOCK_BYTES) {
        size_t step = (size_t)MIN(BLOCK_BYTES, end - at);
        int r = pread_all(fd, block, step, at);

        if (r < 0)
            return r;
        XXH3_64bits_update(state, block, step);
    }
    check->hash = XXH3_64bits_digest(state);
    return 0;
}

/* Keeps the place of the checksum in an empty file. */
static void symbol_checksum_begin(struct output *output, enum symbol_file kind)
{
    if (kind == SYMBOL_FILE_KALLSYMS)
        (void)fputs(format_checksum(&(struct symbol_check){0}).text, output->stream);
}

static int symbol_checksum_finish(struct output *output, enum symbol_file kind, bool is_partial)
{
    struct symbol_check check = {.has_checksum = true, .is_partial = is_partial};
    bool is_first = kind == SYMBOL_FILE_KALLSYMS;
    struct stat status;
    uint64_t size;
    int r;

    if (fflush(output->stream) != 0 || fstat(output->fd, &status) < 0)
        return fail_errno("cannot write %s", output->path);
    size = (uint64_t)status.st_size;
    r = hash_file(output->fd, kind, size + (is_first ? 0 : SYMBOL_CHECKSUM_BYTES), &check);
    if (r >= 0)
        r = pwrite_all(output->fd, format_checksum(&check).text, SYMBOL_CHECKSUM_BYTES,
                       is_first ? 0 : size);
    return r < 0 ? fail_context(r, "cannot write %s", output->path) : 0;
}

static int read_ends(int fd, struct file_ends *ret)
{
    struct stat status;
    int r;

    if (fstat(fd, &status) < 0)
        return fail_errno("cannot read its size");
    ret->size = (uint64_t)status.st_size;
    if (ret->size < SYMBOL_CHECKSUM_BYTES)
        return fail(-EBADMSG, "it is empty or cut short");
    if (ret->size > SYMTAB_POSITION_MAX)
        ret->size = UINT64_MAX; /* no file of ours, and too much to read */
    r = pread_all(fd, &ret->head, (size_t)MIN(sizeof(Elf64_Ehdr), ret->size), 0);
    if (r < 0 || ret->size == UINT64_MAX)
        return r;
    return pread_all(fd, ret->tail, sizeof(ret->tail), ret->size - sizeof(ret->tail));
}

/* Whether stored_write() made the file, judged without its sections, which may be lost. */
static bool is_stored_header(const Elf64_Ehdr *header)
{
    return header->e_ident[EI_CLASS] == ELFCLASS64 && header->e_type == ET_DYN &&
           !header->e_entry && header->e_shstrndx == SECTION_NAMES &&
           header->e_shnum == FIRST_TEXT + header->e_phnum;
}

/* This also tells a file that has lost its checksum from one that never had any. */
static bool looks_whole(const struct file_ends *file, enum symbol_file kind)
{
    const Elf64_Ehdr *elf = &file->head.elf;

    if (kind == SYMBOL_FILE_KALLSYMS)
        return strspn(file->head.text, "0123456789abcdef") >= 8 &&
               file->tail[sizeof(file->tail) - 1] == '\n';
    return file->size >= sizeof(*elf) && memcmp(elf->e_ident, ELFMAG, SELFMAG) == 0 &&
           (!is_stored_header(elf) ||
            file->size == elf->e_shoff + elf->e_shnum * sizeof(Elf64_Shdr));
}

int symbol_checksum_verify(int fd, enum symbol_file kind, struct symbol_check *ret)
{
    struct file_ends file = {0};
    const char *line = kind == SYMBOL_FILE_KALLSYMS ? file.head.text : file.tail;
    int r = read_ends(fd, &file);

    *ret = (struct symbol_check){0};
    if (r < 0)
        return r;
    ret->has_checksum = memcmp(line, CHECKSUM_PREFIX, strlen(CHECKSUM_PREFIX)) == 0;
    ret->is_partial = memcmp(line, CHECKSUM_PREFIX "part", strlen(CHECKSUM_PREFIX "part")) == 0;
    if (!ret->has_checksum && !looks_whole(&file, kind))
        return fail(-EBADMSG, "it is cut short or overwritten");
    if (!ret->has_checksum && kind != SYMBOL_FILE_KALLSYMS && !is_stored_header(&file.head.elf))
        return 0;
    if (file.size == UINT64_MAX)
        return fail(-EBADMSG, "it is larger than any symbol file");
    r = hash_file(fd, kind, file.size, ret);
    if (r >= 0 && ret->has_checksum &&
        memcmp(line, format_checksum(ret).text, SYMBOL_CHECKSUM_BYTES) != 0)
        return fail(-EBADMSG, "its checksum is wrong");
    return r;
}

struct symbol_path symbol_store_entry(const struct build_id *id, enum symbol_file kind)
{
    struct short_text hex = build_id_hex(id);
    struct symbol_path path;

    if (kind == SYMBOL_FILE_KALLSYMS)
        text_format(path.text, sizeof(path.text), SYMBOL_STORE_KERNELS "/%s", hex.text);
    else
        text_format(path.text, sizeof(path.text), "%s/%.2s/%s",
                    id->is_content_key ? SYMBOL_STORE_CONTENT_KEYS : SYMBOL_STORE_BUILD_IDS,
                    hex.text, id->size ? hex.text + 2 : "");
    return path;
}

struct symbol_path symbol_store_file(const struct build_id *id, enum symbol_file kind)
{
    static const char *const names[SYMBOL_FILE_KINDS] = {"elf", "vdso", "kallsyms"};
    struct symbol_path path;

    text_format(path.text, sizeof(path.text), "%s/%s", symbol_store_entry(id, kind).text,
                names[kind]);
    return path;
}

int symbol_store_create(const char *store_path, int *ret_fd)
{
    _cleanup_free_ char *path = xasprintf("%s/" STORE_SYMBOLS, store_path);
    int fd, r = make_directories_at(AT_FDCWD, path, STORE_DIRECTORY_MODE);

    if (r < 0)
        return r;
    fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return fail_errno("cannot open %s", path);
    *ret_fd = fd;
    return 0;
}

/* The time of last use is that of the entry's folder, so the files themselves never change. */
void symbol_store_mark_used(int store_fd, const struct build_id *id, enum symbol_file kind)
{
    (void)utimensat(store_fd, symbol_store_entry(id, kind).text, NULL, 0);
}

/* Full files whose checksums were right, by the hash of their status. */
static struct {
    pthread_mutex_t lock;
    struct sound_file {
        uint64_t stamp, until_ns;
    } files[SOUND_FILES];
} sound = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* It differs after any change to the file. 0 if that cannot be promised. */
static uint64_t stamp_of(int store_fd, const char *path)
{
    struct stat status;

    if (fstatat(store_fd, path, &status, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(status.st_mode))
        return 0;

    int64_t changed_ns = status.st_ctim.tv_sec * (int64_t)NS_PER_SEC + status.st_ctim.tv_nsec;
    uint64_t facts[] = {status.st_dev, status.st_ino, (uint64_t)status.st_size,
                        (uint64_t)changed_ns};

    return changed_ns + FILE_TIME_STEP_NS < wall_ns() ? XXH3_64bits(facts, sizeof(facts)) : 0;
}

static bool was_found_sound(uint64_t stamp)
{
    const struct sound_file *file = &sound.files[stamp % SOUND_FILES];
    SCOPED_LOCK(&sound.lock);

    return stamp && file->stamp == stamp && monotonic_ns() < file->until_ns;
}

static void note_sound(uint64_t stamp)
{
    SCOPED_LOCK(&sound.lock);

    sound.files[stamp % SOUND_FILES] = (struct sound_file){stamp, monotonic_ns() + SOUND_FOR_NS};
}

bool symbol_store_touch_file(int store_fd, const struct build_id *id, enum symbol_file kind)
{
    struct symbol_path path = symbol_store_file(id, kind);
    _cleanup_close_ int fd = -1;
    struct symbol_check check;
    uint64_t stamp;
    int r;

    symbol_store_mark_used(store_fd, id, kind);
    stamp = stamp_of(store_fd, path.text);
    if (was_found_sound(stamp))
        return true;
    r = symbol_store_open_path(store_fd, path.text, &fd, &check);
    if (r == -EBADMSG)
        log_warning("saving damaged symbols again: %s", error_text(r));
    if (r <= 0 || check.is_partial)
        return false;
    note_sound(stamp);
    return true;
}

bool symbol_store_touch(int store_fd, const struct build_id *id)
{
    return symbol_store_touch_file(store_fd, id, SYMBOL_FILE_ELF) ||
           symbol_store_touch_file(store_fd, id, SYMBOL_FILE_VDSO);
}

struct symbol_path symbol_store_partial_suffix(const struct symbol_check *check)
{
    struct symbol_path suffix = {""};

    if (check->is_partial)
        text_format(suffix.text, sizeof(suffix.text), "-%016" PRIx64, check->hash);
    return suffix;
}

void symbol_store_list(int store_fd, const struct build_id *id, struct symbol_paths *paths)
{
    struct symbol_path entry = symbol_store_entry(id, SYMBOL_FILE_ELF), path;
    _cleanup_(closedirp) DIR *folder = open_directory_at(store_fd, entry.text);
    struct dirent *file;

    if (!folder)
        return;
    array_push(&paths->list, symbol_store_file(id, SYMBOL_FILE_ELF));
    array_push(&paths->list, symbol_store_file(id, SYMBOL_FILE_VDSO));
    while (paths->list.count < PARTIAL_FILES_MAX && (file = directory_next(folder))) {
        const char *digits = text_after_prefix(file->d_name, PARTIAL_PREFIX);

        if (!digits || strspn(digits, "0123456789abcdef") != 16)
            continue;
        text_format(path.text, sizeof(path.text), "%s/" PARTIAL_PREFIX "%.16s", entry.text, digits);
        array_push(&paths->list, path);
    }
}

static enum symbol_file kind_at(const char *path)
{
    return text_after_prefix(path, SYMBOL_STORE_KERNELS) ? SYMBOL_FILE_KALLSYMS : SYMBOL_FILE_ELF;
}

DEFINE_CLEANUP(ZSTD_DCtx *, ZSTD_freeDCtx)

/* Decompresses into a file in memory. */
static int unpack_zstd(int packed_fd, int *ret_fd)
{
    _cleanup_(ZSTD_freeDCtxp) ZSTD_DCtx *context = ZSTD_createDCtx();
    _cleanup_close_ int fd = memfd_create("symbols", MFD_CLOEXEC);
    uint8_t in[16 * KiB], out[16 * KiB];
    ZSTD_inBuffer input = {.src = in};
    size_t expected = 1, total = 0;

    if (fd < 0 || !context)
        return fail_errno("cannot unpack symbols");
    while (expected) {
        ZSTD_outBuffer output = {.dst = out, .size = sizeof(out)};
        int r;

        if (input.pos == input.size) {
            ssize_t got = read(packed_fd, in, sizeof(in));

            input = (ZSTD_inBuffer){.src = in, .size = got > 0 ? (size_t)got : 0};
        }
        expected = ZSTD_decompressStream(context, &output, &input);
        total += output.pos;
        if (ZSTD_isError(expected) || (expected && !input.size && !output.pos) ||
            total > UNPACKED_MAX_BYTES)
            return fail(-EBADMSG, "packed symbols are damaged or too large");
        r = write_all(fd, out, output.pos);
        if (r < 0)
            return r;
    }
    *ret_fd = take_fd(&fd);
    return 0;
}

static int open_unpacked(int store_fd, const char *path, int *ret_fd)
{
    _cleanup_free_ char *packed_path = xasprintf("%s" PACKED_SUFFIX, path);
    _cleanup_close_ int packed = -1;
    int r = safe_open_at(store_fd, path, ret_fd);

    if (r != 0)
        return r;
    r = safe_open_at(store_fd, packed_path, &packed);
    if (r <= 0)
        return r;
    r = unpack_zstd(packed, ret_fd);
    return r < 0 ? fail_context(r, "%s", packed_path) : 1;
}

int symbol_store_open_path(int store_fd, const char *path, int *ret_fd,
                           struct symbol_check *ret_check)
{
    _cleanup_close_ int fd = -1;
    int r = open_unpacked(store_fd, path, &fd);

    if (r <= 0)
        return r;
    r = symbol_checksum_verify(fd, kind_at(path), ret_check);
    if (r < 0)
        return fail_context(r, "%s", path);
    *ret_fd = take_fd(&fd);
    return 1;
}

/* The caller closes OUTPUT's stream, and keeps *RET_FD. */
static int begin_in_memory(struct output *output, enum symbol_file kind, int *ret_fd)
{
    *ret_fd = memfd_create("symbols", MFD_CLOEXEC);
    output->fd = *ret_fd < 0 ? -1 : fcntl(*ret_fd, F_DUPFD_CLOEXEC, 0);
    if (output->fd < 0)
        return fail_errno("cannot copy %s", output->path);
    output->stream = fdopen(output->fd, "w");
    if (!output->stream)
        out_of_memory();
    symbol_checksum_begin(output, kind);
    return 0;
}

int symbol_store_rebase(const char *path, int *fd)
{
    _cleanup_close_ int copy_fd = -1;
    struct output copy = {.path = (char *)path};
    int r;

    if (kind_at(path) != SYMBOL_FILE_KALLSYMS || !kallsyms_needs_rebasing(*fd))
        return 0;
    r = begin_in_memory(&copy, SYMBOL_FILE_KALLSYMS, &copy_fd);
    if (r < 0)
        return r;
    kallsyms_copy_rebased(*fd, copy.stream, UINT64_MAX);
    r = symbol_checksum_finish(&copy, SYMBOL_FILE_KALLSYMS, false);
    (void)fclose(copy.stream);
    if (r < 0)
        return r;
    (void)lseek(copy_fd, 0, SEEK_SET);
    close_fd(fd);
    *fd = take_fd(&copy_fd);
    return 0;
}

int symbol_store_open(int store_fd, const struct build_id *id, enum symbol_file kind, int *ret_fd)
{
    struct symbol_path path = symbol_store_file(id, kind);
    _cleanup_close_ int fd = -1;
    struct symbol_check check;
    int r = symbol_store_open_path(store_fd, path.text, &fd, &check);

    if (r <= 0)
        return r;
    r = symbol_store_rebase(path.text, &fd);
    if (r < 0)
        return r;
    *ret_fd = take_fd(&fd);
    return 1;
}

int symbol_store_begin_file(int store_fd, const struct build_id *id, enum symbol_file kind,
                            struct output *output)
{
    int r = make_directories_at(store_fd, symbol_store_entry(id, kind).text, STORE_DIRECTORY_MODE);

    if (r >= 0)
        r = output_open(output, store_fd, symbol_store_file(id, kind).text, STORE_FILE_MODE);
    if (r >= 0)
        symbol_checksum_begin(output, kind);
    return r;
}

int symbol_store_commit_file(struct output *output, bool is_partial)
{
    int r = symbol_checksum_finish(output, kind_at(output->path), is_partial);

    return r < 0 ? r : output_commit(output);
}

struct writer {
    FILE *stream; /* output_commit() reports its errors */
    uint64_t size, max_bytes;
    ARRAY(Elf64_Shdr) sections;
    struct buffer section_names;
};

static void writer_done(struct writer *writer)
{
    array_free(&writer->sections);
    buffer_done(&writer->section_names);
}

static void put(struct writer *writer, const void *data, size_t size)
{
    writer->size += size;
    if (writer->size <= writer->max_bytes)
        (void)fwrite_unlocked(data, 1, size, writer->stream);
}

static void pad(struct writer *writer, size_t step)
{
    put(writer, &(uint64_t){0}, ALIGN_UP(writer->size, step) - writer->size);
}

static void add_section(struct writer *writer, const char *name, Elf64_Shdr header)
{
    header.sh_name = (uint32_t)writer->section_names.size;
    buffer_append(&writer->section_names, name, strlen(name) + 1);
    array_push(&writer->sections, header);
}

static void begin_section(struct writer *writer, const char *name, Elf64_Shdr header)
{
    pad(writer, 8);
    header.sh_offset = writer->size;
    add_section(writer, name, header);
}

static void end_section(struct writer *writer)
{
    Elf64_Shdr *header = array_last(&writer->sections);

    header->sh_size = writer->size - header->sh_offset;
}

static void put_segments(struct writer *writer, const struct symtab *table)
{
    array_for_each (code, &table->code) {
        Elf64_Phdr header = {.p_type = PT_LOAD,
                             .p_flags = PF_R | PF_X,
                             .p_offset = code->offset,
                             .p_vaddr = code->address,
                             .p_paddr = code->address,
                             .p_memsz = code->size,
                             .p_align = 1};

        put(writer, &header, sizeof(header));
    }
}

static void put_build_id(struct writer *writer, const struct build_id *id)
{
    Elf64_Nhdr note = {.n_namesz = 4, .n_descsz = id->size, .n_type = NT_GNU_BUILD_ID};

    begin_section(writer, ".note.gnu.build-id",
                  (Elf64_Shdr){.sh_type = SHT_NOTE, .sh_addralign = 4});
    if (!id->is_content_key) {
        put(writer, &note, sizeof(note));
        put(writer, "GNU", 4);
        put(writer, id->bytes, id->size);
        pad(writer, 4);
    }
    end_section(writer);
}

/* Copies the names in the order of their sources, and makes the symbols refer to the copies. */
static void put_strings(struct writer *writer, struct symtab *table)
{
    uint64_t start;

    begin_section(writer, ".strtab", (Elf64_Shdr){.sh_type = SHT_STRTAB});
    start = writer->size;
    put(writer, "", 1);
    array_sort_by(&table->symbols, name);
    array_for_each (symbol, &table->symbols) {
        const char *name = symtab_name(table, symbol->name);

        if (writer->size > writer->max_bytes)
            break;
        symbol->name = *name ? (writer->size - start) & SYMTAB_POSITION_MAX : 0;
        if (*name)
            put(writer, name, strlen(name) + 1);
    }
    symtab_finish(table);
    end_section(writer);
}

static void put_symbols(struct writer *writer, const struct symtab *table)
{
    begin_section(writer, ".symtab",
                  (Elf64_Shdr){.sh_type = SHT_SYMTAB,
                               .sh_link = STRINGS,
                               .sh_info = 1,
                               .sh_addralign = 8,
                               .sh_entsize = sizeof(Elf64_Sym)});
    put(writer, &(Elf64_Sym){0}, sizeof(Elf64_Sym));
    array_for_each (symbol, &table->symbols) {
        ptrdiff_t segment = symtab_code_at(table, symbol->start) - table->code.items;
        Elf64_Sym entry = {.st_name = symbol->name,
                           .st_info = ELF64_ST_INFO(STB_GLOBAL, STT_FUNC),
                           .st_shndx = (uint16_t)(FIRST_TEXT + segment),
                           .st_value = symbol->start,
                           .st_size = symbol->size};

        if (symbol->name)
            put(writer, &entry, sizeof(entry));
    }
    end_section(writer);
}

static void put_unnamed_functions(struct writer *writer, const struct symtab *table)
{
    begin_section(writer, FUNCTIONS_SECTION, (Elf64_Shdr){.sh_type = SHT_PROGBITS});
    array_for_each (range, &table->unnamed) {
        const struct elf_segment *code = symtab_code_at(table, range->start);
        uint64_t offset = code ? range->start - code->address + code->offset : UINT64_MAX;
        uint32_t entry[2] = {(uint32_t)offset, (uint32_t)(range->end - range->start)};

        if (offset <= UINT32_MAX)
            put(writer, entry, sizeof(entry));
    }
    end_section(writer);
}

static void put_section_names(struct writer *writer, const struct symtab *table)
{
    begin_section(writer, ".shstrtab", (Elf64_Shdr){.sh_type = SHT_STRTAB});
    /* Not SHT_NOBITS: perf would then take the section of that number from the real binary. */
    array_for_each (code, &table->code)
        add_section(writer, ".text",
                    (Elf64_Shdr){.sh_type = SHT_PROGBITS,
                                 .sh_flags = SHF_ALLOC | SHF_EXECINSTR,
                                 .sh_addr = code->address,
                                 .sh_offset = code->offset});
    writer->sections.items[SECTION_NAMES].sh_size = writer->section_names.size;
    put(writer, writer->section_names.data, writer->section_names.size);
}

static Elf64_Ehdr file_header(const struct symtab *table, uint16_t machine)
{
    return (Elf64_Ehdr){
        .e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64,
                    __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? ELFDATA2LSB : ELFDATA2MSB,
                    EV_CURRENT},
        .e_type = ET_DYN,
        .e_machine = machine,
        .e_version = EV_CURRENT,
        .e_phoff = sizeof(Elf64_Ehdr),
        .e_ehsize = sizeof(Elf64_Ehdr),
        .e_phentsize = sizeof(Elf64_Phdr),
        .e_phnum = (uint16_t)table->code.count,
        .e_shentsize = sizeof(Elf64_Shdr),
        .e_shnum = (uint16_t)(FIRST_TEXT + table->code.count),
        .e_shstrndx = SECTION_NAMES,
    };
}

static int put_file(struct writer *writer, struct symtab *table, const struct stored_target *target)
{
    Elf64_Ehdr header = file_header(table, target->machine);

    add_section(writer, "", (Elf64_Shdr){0});
    put(writer, &header, sizeof(header));
    put_segments(writer, table);
    put_build_id(writer, &target->id);
    put_strings(writer, table);
    put_symbols(writer, table);
    put_unnamed_functions(writer, table);
    put_section_names(writer, table);
    pad(writer, 8);
    header.e_shoff = writer->size;
    put(writer, writer->sections.items, writer->sections.count * sizeof(Elf64_Shdr));
    if (writer->size > writer->max_bytes)
        return fail(-EDQUOT, "its symbols do not fit into the store; raise max-size");
    if (fseek(writer->stream, 0, SEEK_SET) < 0 ||
        fwrite(&header, sizeof(header), 1, writer->stream) != 1)
        return fail_errno("cannot write its symbols");
    return 0;
}

int stored_write(struct symtab *table, const struct stored_target *target, uint64_t *ret_bytes)
{
    _cleanup_(output_done) struct output output = {0};
    _cleanup_(writer_done) struct writer writer = {0};
    int r = symbol_store_begin_file(target->store_fd, &target->id, target->kind, &output);

    if (r < 0)
        return r;
    writer.stream = output.stream;
    writer.max_bytes = MIN(target->max_bytes, SYMTAB_POSITION_MAX);
    writer.max_bytes -= MIN(writer.max_bytes, SYMBOL_ENTRY_OVERHEAD_BYTES);
    r = put_file(&writer, table, target);
    if (r < 0)
        return r;
    *ret_bytes = writer.size + SYMBOL_ENTRY_OVERHEAD_BYTES;
    return symbol_store_commit_file(&output, target->is_partial);
}

int stored_write_to_memory(struct symtab *table, const struct stored_target *target, int *ret_fd)
{
    _cleanup_(writer_done) struct writer writer = {.max_bytes = SYMTAB_POSITION_MAX};
    struct symbol_path path = symbol_store_file(&target->id, target->kind);
    struct output output = {.path = path.text};
    _cleanup_close_ int fd = -1;
    int r = begin_in_memory(&output, target->kind, &fd);

    if (r < 0)
        return r;
    writer.stream = output.stream;
    r = put_file(&writer, table, target);
    if (r >= 0)
        r = symbol_checksum_finish(&output, target->kind, target->is_partial);
    (void)fclose(output.stream);
    if (r >= 0)
        *ret_fd = take_fd(&fd);
    return r;
}

bool is_stored_symtab(const struct elf_file *file)
{
    return elf_file_section(file, FUNCTIONS_SECTION, NULL);
}

static void read_unnamed_functions(struct symtab *table, const struct elf_file *file)
{
    struct cursor cursor = elf_file_section_cursor(
        file, elf_file_section(file, FUNCTIONS_SECTION, NULL), ELF_SECTION_MAX_BYTES);

    while (cursor.left >= 8) {
        uint32_t offset = cursor_u32(&cursor), size = cursor_u32(&cursor);
        const struct elf_segment *code = symtab_code_at_offset(table, offset);
        uint64_t start = code ? offset - code->offset + code->address : 0;

        if (code)
            array_push(&table->unnamed, (struct elf_range){start, start + size});
    }
}

void stored_read(struct symtab *table, const struct elf_file *file)
{
    GElf_Phdr header;

    for (int i = 0; i < ELF_SEGMENTS_MAX && gelf_getphdr(file->elf, i, &header); i++)
        array_push(&table->code, (struct elf_segment){.address = header.p_vaddr,
                                                      .offset = header.p_offset,
                                                      .size = header.p_memsz,
                                                      .executable = true});
    extract_symbol_section(table, file, SHT_SYMTAB);
    read_unnamed_functions(table, file);
    symtab_finish(table);
}
