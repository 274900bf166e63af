#include "common/unwind/fixture.h"

#include "elf/frames.h"

#include <link.h>
#include <sys/auxv.h>
#include <unistd.h>

static void only_elf_files_open(void **state)
{
    static const char script[100] = "#!/bin/sh\n";
    _cleanup_close_ int text = file_holding(script, sizeof(script));
    _cleanup_close_ int stump = file_holding(ELFMAG, SELFMAG);
    _cleanup_close_ int folder = open("/", O_RDONLY | O_CLOEXEC);
    struct elf_file *file;

    (void)state;
    assert_int_equal(elf_file_open(text, &file), -ENOEXEC);
    assert_int_equal(elf_file_open(stump, &file), -ENOEXEC);
    assert_int_equal(elf_file_open(folder, &file), -ENOEXEC);
}

static void unbounded_counts_are_refused(void **state)
{
    _cleanup_(buffer_done) struct buffer image = {0};
    struct elf_file *file;

    (void)state;
    read_binary(OWN_PROGRAM, &image);
    ElfW(Ehdr) *header = (void *)image.data, original = *header;
    header->e_shnum = 0;
    assert_int_equal(elf_file_from_memory(image.data, image.size, &file), -ENOEXEC);
    *header = original;
    header->e_phnum = PN_XNUM;
    assert_int_equal(elf_file_from_memory(image.data, image.size, &file), -ENOEXEC);
}

static void a_function_is_in_its_segment_and_has_a_range(void **state)
{
    _cleanup_(buffer_done) struct buffer image = {0};
    _cleanup_(array_done) struct elf_ranges ranges = {0};
    size_t found = 0;

    (void)state;
    read_binary(OWN_PROGRAM, &image);
    _cleanup_(elf_file_freep) struct elf_file *file = open_image(&image);
    uint64_t address = (uintptr_t)only_elf_files_open - getauxval(AT_ENTRY) + file->header.e_entry;
    const struct elf_segment *segment = elf_file_segment_at(file, address);

    assert_true(segment && segment->executable);
    assert_null(elf_file_segment_at(file, UINT64_MAX));
    elf_file_frame_ranges(file, ELF_EH_FRAME, &ranges);
    array_for_each (range, &ranges)
        found += range->start == address;
    assert_int_equal(found, 1);
}

static struct build_id content_key(int fd)
{
    _cleanup_(elf_file_freep) struct elf_file *file = NULL;
    struct build_id key = {0};

    assert_int_equal(elf_file_open(fd, &file), 0);
    assert_int_equal(elf_file_content_key(file, &key), 0);
    assert_true(key.is_content_key);
    assert_int_equal(key.size, CONTENT_KEY_SIZE);
    return key;
}

static void the_content_key_follows_every_byte(void **state)
{
    _cleanup_(buffer_done) struct buffer image = {0};

    (void)state;
    read_binary(OWN_PROGRAM, &image);
    buffer_u8(&image, 0);
    _cleanup_close_ int first = file_holding(image.data, image.size);
    _cleanup_close_ int second = file_holding(image.data, image.size);
    struct build_id key = content_key(first), same = content_key(second);

    assert_int_equal(pwrite_all(second, "x", 1, image.size - 1), 0);
    struct build_id other = content_key(second);
    assert_true(build_id_equal(&key, &same));
    assert_false(build_id_equal(&key, &other));
}

#ifdef __x86_64__
static void a_file_that_shrinks_gives_an_error(void **state)
{
    _cleanup_(buffer_done) struct buffer image = {0}, table = {0};
    _cleanup_(elf_file_freep) struct elf_file *file = NULL;
    struct build_id key;

    (void)state;
    read_binary(OWN_PROGRAM, &image);
    _cleanup_close_ int fd = file_holding(image.data, image.size);
    assert_int_equal(elf_file_open(fd, &file), 0);
    assert_int_equal(ftruncate(fd, 2048), 0);
    assert_int_equal(elf_file_content_key(file, &key), -ENODATA);
    assert_true(unwind_table_build(file, &table) < 0);
}

/* It claims a terabyte of code, none of which has rules. */
static void a_huge_file_is_not_read_through(void **state)
{
    struct {
        Elf64_Ehdr file;
        Elf64_Phdr code;
    } headers = {
        .file = {.e_ident = {0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                 .e_machine = EM_X86_64,
                 .e_version = EV_CURRENT,
                 .e_phoff = sizeof(Elf64_Ehdr),
                 .e_phentsize = sizeof(Elf64_Phdr),
                 .e_phnum = 1},
        .code = {.p_type = PT_LOAD, .p_flags = PF_X, .p_filesz = 1024 * GiB},
    };
    _cleanup_close_ int fd = file_holding(&headers, sizeof(headers));
    _cleanup_(elf_file_freep) struct elf_file *file = NULL;
    _cleanup_(unwind_table_freep) struct unwind_table *table = NULL;

    (void)state;
    assert_int_equal(ftruncate(fd, (off_t)headers.code.p_filesz), 0);
    content_key(fd);
    assert_int_equal(elf_file_open(fd, &file), 0);
    assert_int_equal(unwind_table_load(file, &table), 0);
    assert_int_equal(unwind_table_find(table, GiB)->kind, RULE_FRAME_POINTER);
}

static void section_headers_are_not_needed(void **state)
{
    _cleanup_(buffer_done) struct buffer image = {0};
    _cleanup_(array_done) struct elf_ranges ranges = {0};

    (void)state;
    read_binary(OWN_PROGRAM, &image);
    _cleanup_(elf_file_freep) struct elf_file *file = open_image(&image);
    _cleanup_(unwind_table_freep) struct unwind_table *with = table_of_image(&image);
    Elf64_Ehdr *header = (void *)image.data;
    header->e_shoff = header->e_shnum = header->e_shstrndx = 0;
    _cleanup_(unwind_table_freep) struct unwind_table *without = table_of_image(&image);

    elf_file_frame_ranges(file, ELF_EH_FRAME, &ranges);
    assert_true(ranges.count > 10);
    array_for_each (range, &ranges) {
        const struct elf_segment *segment = elf_file_segment_at(file, range->start);

        for (uint64_t at = range->start; at < range->end; at++) {
            uint64_t offset = at - segment->address + segment->offset;

            assert_memory_equal(unwind_table_find(with, offset), unwind_table_find(without, offset),
                                sizeof(struct unwind_rule));
        }
    }
}
#endif

static void other_architectures_have_no_table(void **state)
{
    _cleanup_(buffer_done) struct buffer image = {0}, table = {0};

    (void)state;
    read_binary(OWN_PROGRAM, &image);
    ((ElfW(Ehdr) *)image.data)->e_machine = EM_RISCV;
    _cleanup_(elf_file_freep) struct elf_file *file = open_image(&image);
    assert_int_equal(unwind_table_build(file, &table), -ENOEXEC);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_elf_files_open),
        cmocka_unit_test(unbounded_counts_are_refused),
        cmocka_unit_test(a_function_is_in_its_segment_and_has_a_range),
        cmocka_unit_test(the_content_key_follows_every_byte),
        cmocka_unit_test(other_architectures_have_no_table),
#ifdef __x86_64__
        cmocka_unit_test(a_file_that_shrinks_gives_an_error),
        cmocka_unit_test(a_huge_file_is_not_read_through),
        cmocka_unit_test(section_headers_are_not_needed),
#endif
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
