#include "symbols/checksum.h"

#include "base/error.h"
#include "base/text.h"
#include "symbols/stored.h"

#include <inttypes.h>
#include <sys/stat.h>
#include <xxhash.h>

#define PREFIX "# perfcomp "
#define BLOCK_BYTES (64 * KiB)

/* The two ends of a file. */
struct outline {
    uint64_t size;
    union {
        Elf64_Ehdr elf;
        char text[sizeof(Elf64_Ehdr) + 1];
    } head;
    char tail[SYMBOL_CHECKSUM_BYTES];
};

struct line {
    char text[SYMBOL_CHECKSUM_BYTES + 1];
};

DEFINE_CLEANUP(XXH3_state_t *, XXH3_freeState)

static struct line line_for(const struct symbol_check *check)
{
    struct line line;

    text_format(line.text, sizeof(line.text), PREFIX "%s %016" PRIx64 "\n",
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

void symbol_checksum_begin(struct output *output, enum symbol_file kind)
{
    if (kind == SYMBOL_FILE_KALLSYMS)
        (void)fputs(line_for(&(struct symbol_check){0}).text, output->stream);
}

int symbol_checksum_finish(struct output *output, enum symbol_file kind, bool is_partial)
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
        r = pwrite_all(output->fd, line_for(&check).text, SYMBOL_CHECKSUM_BYTES,
                       is_first ? 0 : size);
    return r < 0 ? fail_context(r, "cannot write %s", output->path) : 0;
}

static int read_outline(int fd, struct outline *ret)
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

/* This also tells a file that has lost its checksum from one that never had any. */
static bool looks_whole(const struct outline *file, enum symbol_file kind)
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
    struct outline file = {0};
    const char *line = kind == SYMBOL_FILE_KALLSYMS ? file.head.text : file.tail;
    int r = read_outline(fd, &file);

    *ret = (struct symbol_check){0};
    if (r < 0)
        return r;
    ret->has_checksum = memcmp(line, PREFIX, strlen(PREFIX)) == 0;
    ret->is_partial = memcmp(line, PREFIX "part", strlen(PREFIX "part")) == 0;
    if (!ret->has_checksum && !looks_whole(&file, kind))
        return fail(-EBADMSG, "it is cut short or overwritten");
    if (!ret->has_checksum && kind != SYMBOL_FILE_KALLSYMS && !is_stored_header(&file.head.elf))
        return 0;
    if (file.size == UINT64_MAX)
        return fail(-EBADMSG, "it is larger than any symbol file");
    r = hash_file(fd, kind, file.size, ret);
    if (r >= 0 && ret->has_checksum && memcmp(line, line_for(ret).text, SYMBOL_CHECKSUM_BYTES) != 0)
        return fail(-EBADMSG, "its checksum is wrong");
    return r;
}
