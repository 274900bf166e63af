/* An archive as a file: it reads as its segment, and damage to it is found and stays local. */
#include "segment/archive.h"

#include "base/file.h"
#include "common/store/synthetic.h"
#include "store/pack.h"
#include "store/verify.h"

#include <sys/mman.h>
#include <unistd.h>

#include "check.h"

static const struct synthetic_segment small = {
    .sequence = 1,
    .start_ns = SYNTHETIC_START_NS,
    .rounds = 3,
    .samples = 20,
    .lost = 7,
    .end = SEGMENT_ROTATED,
    .earlier_end_wall_ns = 1,
};

struct packed {
    char *store, *path;
    struct segment *segment;
    int fd;
    struct buffer bytes;
};

static void packed_done(struct packed *packed)
{
    scratch_remove(packed->store);
    free(packed->path);
    segment_free(packed->segment);
    close(packed->fd);
    buffer_done(&packed->bytes);
}

static struct packed pack(const struct synthetic_segment *made)
{
    struct packed packed = {.store = scratch_make(), .fd = memfd_create("archive", MFD_CLOEXEC)};

    packed.path = synthetic_write(packed.store, made);
    must(segment_open(packed.path, &packed.segment));
    must(segment_pack(packed.segment, packed.fd));
    must(pread_into(packed.fd, (uint64_t)lseek(packed.fd, 0, SEEK_END), 0, &packed.bytes));
    return packed;
}

static void overwrite(const struct packed *packed, uint64_t offset, size_t size)
{
    for (uint64_t i = offset; i < offset + size; i++)
        must(pwrite_all(packed->fd, &(uint8_t){packed->bytes.data[i] ^ 0x55}, 1, i));
}

static struct verify_report verify(const struct packed *packed)
{
    _cleanup_(segment_freep) struct segment *archive = NULL;
    struct verify_report report = {0};

    must(segment_open_fd(packed->fd, "archive", &archive));
    verify_segment(archive, &report);
    return report;
}

static void assert_unpacks_to_the_same_file(const struct packed *packed)
{
    _cleanup_(segment_freep) struct segment *archive = NULL;
    _cleanup_(buffer_done) struct buffer before = {0}, after = {0};
    _cleanup_close_ int fd = memfd_create("unpacked", MFD_CLOEXEC);

    must(segment_open_fd(packed->fd, "archive", &archive));
    must(segment_unpack(archive, fd));
    must(read_file_at(AT_FDCWD, packed->path, GiB, &before));
    must(read_to_end(fd, GiB, &after));
    assert_int_equal(after.size, before.size);
    assert_memory_equal(after.data, before.data, before.size);
}

static void an_archive_unpacks_to_its_segment(void **state)
{
    struct synthetic_segment empty = small;

    (void)state;
    empty.samples = 0;
    for (int i = 0; i < 2; i++) {
        _cleanup_(packed_done) struct packed packed = pack(i ? &empty : &small);
        _cleanup_(verify_report_done) struct verify_report report = verify(&packed);

        assert_int_equal(report.n_problems, 0);
        assert_int_equal(report.samples, packed.segment->summary.samples);
        assert_unpacks_to_the_same_file(&packed);
    }
}

static void any_wrong_byte_is_found_and_costs_nothing(void **state)
{
    _cleanup_(packed_done) struct packed packed = pack(&small);

    (void)state;
    for (size_t at = 0; at < packed.bytes.size; at++) {
        _cleanup_(verify_report_done) struct verify_report report = {0};

        overwrite(&packed, at, 1);
        report = verify(&packed);
        assert_int_equal(report.n_problems, 1);
        assert_int_equal(report.samples, 120);
        if (at % 97 == 0)
            assert_unpacks_to_the_same_file(&packed);
        must(pwrite_all(packed.fd, packed.bytes.data + at, 1, at));
    }
}

static void a_destroyed_block_costs_only_its_samples(void **state)
{
    struct synthetic_segment large = small;
    _cleanup_(segment_freep) struct segment *archive = NULL, *unpacked = NULL;
    _cleanup_close_ int fd = memfd_create("unpacked", MFD_CLOEXEC);
    _cleanup_(packed_done) struct packed packed = (large.samples = 45000, pack(&large));
    _cleanup_(verify_report_done) struct verify_report report = {0};
    uint64_t offset = 0, lost = 0;

    (void)state;
    must(segment_open_fd(packed.fd, "archive", &archive));
    array_for_each (chunk, &archive->index.chunks)
        offset = !offset && chunk->info.samples ? chunk->offset : offset;
    array_for_each (chunk, &archive->index.chunks)
        lost += chunk->offset == offset ? chunk->info.samples : 0;
    assert_in_range(lost, 1, 270000 - 1);
    overwrite(&packed, offset, (packed.bytes.size - offset) / 2);

    report = verify(&packed);
    assert_int_equal(report.n_problems, 1);
    assert_int_equal(report.samples, 270000 - lost);
    must(segment_unpack(archive, fd));
    must(segment_open_fd(fd, "unpacked", &unpacked));
    assert_int_equal(unpacked->summary.samples, 270000 - lost);
    assert_int_equal(unpacked->summary.lost, archive->summary.lost + lost);
}

static void a_file_that_is_cut_short_is_never_sound(void **state)
{
    _cleanup_(packed_done) struct packed packed = pack(&small);

    (void)state;
    for (size_t size = packed.bytes.size - 1; size > 13; size -= 13) {
        _cleanup_(segment_freep) struct segment *archive = NULL;
        _cleanup_(verify_report_done) struct verify_report report = {0};

        must(ftruncate(packed.fd, (off_t)size));
        if (segment_open_fd(packed.fd, "archive", &archive) < 0)
            continue;
        verify_segment(archive, &report);
        assert_true(report.n_problems > 0);
        if (packed.bytes.size - size <= sizeof(struct archive_header))
            assert_int_equal(report.samples, 120);
    }
}

static void a_later_version_is_told_from_damage(void **state)
{
    _cleanup_(packed_done) struct packed packed = pack(&small);
    size_t version_at = offsetof(struct archive_header, signature.version);
    struct segment *archive;

    (void)state;
    overwrite(&packed, version_at, 1);
    overwrite(&packed, packed.bytes.size - sizeof(struct archive_header) + version_at, 1);
    assert_int_equal(segment_open_fd(packed.fd, "archive", &archive), -ENEWERFORMAT);
}

static void a_damaged_segment_is_not_packed(void **state)
{
    _cleanup_(packed_done) struct packed packed = pack(&small);

    (void)state;
    flip_byte(packed.path, array_last(&packed.segment->index.chunks)->offset + CHUNK_HEADER_SIZE);
    assert_int_equal(segment_pack(packed.segment, packed.fd), -EBADMSG);
}

static void a_catalog_follows_a_segment_and_lists_it_once(void **state)
{
    _cleanup_(packed_done) struct packed packed = pack(&small);
    _cleanup_(catalog_done) struct catalog session = {0}, folder = {0};
    _cleanup_(segment_freep) struct segment *opened = NULL;
    _cleanup_free_ char *path = next_path_of(packed.path);

    (void)state;
    write_plain_file(path, packed.bytes.data, packed.bytes.size);
    must(catalog_load_session(&session, packed.store, "default"));
    must(catalog_add_folder(&folder, packed.store));
    assert_int_equal(session.entries.count, 1);
    assert_int_equal(folder.entries.count, 1);

    must(unlink(packed.path));
    must(catalog_open(session.entries.items, &opened));
    assert_string_equal(opened->path, path);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_archive_unpacks_to_its_segment),
        cmocka_unit_test(any_wrong_byte_is_found_and_costs_nothing),
        cmocka_unit_test(a_destroyed_block_costs_only_its_samples),
        cmocka_unit_test(a_file_that_is_cut_short_is_never_sound),
        cmocka_unit_test(a_later_version_is_told_from_damage),
        cmocka_unit_test(a_damaged_segment_is_not_packed),
        cmocka_unit_test(a_catalog_follows_a_segment_and_lists_it_once),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
