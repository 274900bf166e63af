/*
 * The claim is the entry's file `origin`, changed only under flock(). It holds two hashes of the
 * first file: one of its code and layout, which stripping leaves alone, and one of all that names
 * come from. They are seeded at random, and other users cannot read the seed to aim at them.
 */
#include "symbols/claim.h"

#include "base/error.h"
#include "base/text.h"
#include "symbols/debug_file.h"
#include "symbols/extract.h"
#include "symbols/inline_store.h"

#include <sys/file.h>
#include <sys/random.h>
#include <unistd.h>
#include <xxhash.h>

#define BLOCK_BYTES (16 * KiB)

/* Code is only sampled: names are as right for a patched copy, and it may be 100 MB on disk. */
#define CODE_BLOCKS 16
#define HASHED_MAX_BYTES (512 * MiB)

enum {
    ORIGIN_VALID = 1 << 0,
    ORIGIN_KERNEL = 1 << 1,
    ORIGIN_SHARED = 1 << 2,  /* by files of more than one user */
    ORIGIN_PRIVATE = 1 << 3, /* named from a debug file of `user`, who is not root */
};

struct origin {
    uint64_t seed, code_hash, names_hash;
    uint32_t user, flags;
};
_Static_assert(sizeof(struct origin) == 32, "stored as it is");

static uint64_t hash_range(const struct elf_file *file, uint64_t offset, uint64_t size,
                           uint64_t hash)
{
    uint8_t block[BLOCK_BYTES];

    size = MIN(size, ELF_SECTION_MAX_BYTES);
    for (uint64_t done = 0; done < size; done += sizeof(block)) {
        size_t step = (size_t)MIN(sizeof(block), size - done);

        if (elf_file_read(file, offset + done, block, step) < 0)
            return ~hash;
        hash = XXH3_64bits_withSeed(block, step, hash);
    }
    return hash;
}

static uint64_t hash_section(const struct elf_file *file, const char *name, uint64_t hash)
{
    GElf_Shdr header;

    if (!elf_file_section(file, name, &header))
        return hash;
    hash = XXH3_64bits_withSeed(&header.sh_addr, sizeof(header.sh_addr), hash);
    return hash_range(file, header.sh_offset, header.sh_size, hash);
}

static uint64_t hash_code(const struct elf_file *file, uint64_t hash)
{
    uint64_t kind[] = {file->header.e_machine, file->header.e_type, file->header.e_entry};

    hash = XXH3_64bits_withSeed(kind, sizeof(kind), hash);
    array_for_each (segment, &file->segments) {
        uint64_t layout[] = {segment->address, segment->offset, segment->size};
        uint64_t step = MAX(segment->size / CODE_BLOCKS, BLOCK_BYTES);
        /* Stripping rewrites the ELF header, which some linkers put into the code segment. */
        uint64_t at = segment->offset ? 0 : sizeof(Elf64_Ehdr);

        if (!segment->executable)
            continue;
        hash = XXH3_64bits_withSeed(layout, sizeof(layout), hash);
        for (; at < segment->size; at += step)
            hash =
                hash_range(file, segment->offset + at, MIN(BLOCK_BYTES, segment->size - at), hash);
    }
    return hash_section(file, ".eh_frame", hash_section(file, ".eh_frame_hdr", hash));
}

static bool holds_names(const GElf_Shdr *header)
{
    return header->sh_type == SHT_SYMTAB || header->sh_type == SHT_DYNSYM ||
           header->sh_type == SHT_STRTAB || header->sh_type == SHT_RELA;
}

/* Thousands of sections may each claim to cover the whole file. */
static bool is_cheap_to_hash(const struct elf_file *file)
{
    uint64_t total = 0;
    GElf_Shdr header;

    for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));)
        if (gelf_getshdr(section, &header) && holds_names(&header))
            total += MIN(header.sh_size, ELF_SECTION_MAX_BYTES);
    return total <= MIN(file->size, HASHED_MAX_BYTES);
}

static uint64_t hash_names(const struct elf_file *file, uint64_t hash)
{
    static const char *const sections[] = {
        ".gnu_debugdata",         ".gnu_debuglink", ".debug_frame", ".gopclntab",
        ".data.rel.ro.gopclntab", ".plt",           ".plt.sec",     ".plt.got"};
    GElf_Shdr header;

    for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
        if (!gelf_getshdr(section, &header))
            continue;
        hash = XXH3_64bits_withSeed(&header, sizeof(header), hash);
        if (holds_names(&header))
            hash = hash_range(file, header.sh_offset, header.sh_size, hash);
    }
    for (size_t i = 0; i < ARRAY_SIZE(sections); i++)
        hash = hash_section(file, sections[i], hash);
    return hash;
}

struct claim {
    int fd; /* locked */
    struct origin origin;
};

static void claim_done(struct claim *claim)
{
    close_fd(&claim->fd);
}

/* The origin is not valid if the id is unclaimed, and then has a fresh seed. */
static int claim_open(struct claim *claim, int store_fd, const struct build_id *id)
{
    struct symbol_path entry = symbol_store_entry(id, SYMBOL_FILE_ELF);
    _cleanup_free_ char *path = xasprintf("%s/origin", entry.text);
    int r = make_directories_at(store_fd, entry.text, STORE_DIRECTORY_MODE);

    if (r < 0)
        return r;
    claim->fd = openat(store_fd, path, O_RDWR | O_CREAT | O_CLOEXEC, STORE_FILE_MODE);
    if (claim->fd < 0 || flock(claim->fd, LOCK_EX) < 0)
        return fail_errno("cannot write %s", path);
    if (pread_all(claim->fd, &claim->origin, sizeof(claim->origin), 0) >= 0 &&
        (claim->origin.flags & ORIGIN_VALID))
        return 0;
    /* Claims are not synced. Symbols that outlived theirs came from nobody knows what. */
    (void)unlinkat(store_fd, symbol_store_file(id, SYMBOL_FILE_ELF).text, 0);
    (void)unlinkat(store_fd, inline_store_path(id).text, 0);
    claim->origin = (struct origin){0};
    if (getrandom(&claim->origin.seed, sizeof(claim->origin.seed), GRND_INSECURE) < 0)
        return fail_errno("cannot get random bytes");
    return 0;
}

/* 1, for the caller to return. */
static int claim_update(struct claim *claim, uint32_t more_flags)
{
    int r;

    if ((claim->origin.flags & more_flags) == more_flags)
        return 1;
    claim->origin.flags |= more_flags;
    r = pwrite_all(claim->fd, &claim->origin, sizeof(claim->origin), 0);
    return r < 0 ? fail_context(r, "cannot claim a build id") : 1;
}

/* This is no mere precaution: GNU ld gives one id to builds that differ only in local names. */
static bool has_own_names(const struct elf_file *binary)
{
    return has_full_symbols(binary) || debug_link_name(binary) ||
           elf_file_section(binary, ".gnu_debugdata", NULL) ||
           elf_file_section(binary, ".debug_frame", NULL);
}

static bool may_share(const struct origin *first, const struct origin *later, bool is_stripped)
{
    bool trusts_first = first->user == 0 || first->user == later->user;

    if ((first->flags & ORIGIN_KERNEL) || first->code_hash != later->code_hash)
        return false;
    if (first->names_hash == later->names_hash)
        return trusts_first || !(first->flags & ORIGIN_PRIVATE);
    return trusts_first && is_stripped;
}

static int claim_binary(int store_fd, const struct elf_file *binary, bool to_save)
{
    _cleanup_(claim_done) struct claim claim = {.fd = -1};
    int r = claim_open(&claim, store_fd, &binary->build_id);
    struct origin own = {.seed = claim.origin.seed, .user = binary_owner(binary)};

    if (r < 0)
        return r;
    own.code_hash = hash_code(binary, own.seed);
    own.names_hash = hash_names(binary, own.seed);
    if (!(claim.origin.flags & ORIGIN_VALID)) {
        claim.origin = own;
        return claim_update(&claim, ORIGIN_VALID);
    }
    if (!may_share(&claim.origin, &own, !has_own_names(binary)))
        return 0;
    if (to_save && own.names_hash != claim.origin.names_hash && own.user != 0 &&
        own.user != claim.origin.user)
        return 0;
    return claim_update(&claim, own.user == claim.origin.user ? 0 : ORIGIN_SHARED);
}

int symbol_claim_binary(int store_fd, const struct elf_file *binary)
{
    return is_cheap_to_hash(binary) ? claim_binary(store_fd, binary, false) : 0;
}

int symbol_claim_to_save(int store_fd, const struct elf_file *binary)
{
    return is_cheap_to_hash(binary) ? claim_binary(store_fd, binary, true) : 0;
}

int symbol_claim_kernel_code(int store_fd, const struct build_id *id, uint64_t symbols_hash)
{
    _cleanup_(claim_done) struct claim claim = {.fd = -1};
    int r = claim_open(&claim, store_fd, id);

    if (r < 0)
        return r;
    if (claim.origin.flags & ORIGIN_VALID)
        return (claim.origin.flags & ORIGIN_KERNEL) && claim.origin.names_hash == symbols_hash;
    claim.origin.names_hash = symbols_hash;
    return claim_update(&claim, ORIGIN_VALID | ORIGIN_KERNEL);
}

bool symbol_claim_make_private(int store_fd, const struct build_id *id, uid_t user)
{
    _cleanup_(claim_done) struct claim claim = {.fd = -1};

    return claim_open(&claim, store_fd, id) >= 0 && claim.origin.user == user &&
           !(claim.origin.flags & ORIGIN_SHARED) && claim_update(&claim, ORIGIN_PRIVATE) > 0;
}
