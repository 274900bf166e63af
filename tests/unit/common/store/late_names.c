/* A late name reaches the program that waited for it, and no other with its pid. */
#include "store/late_names.h"

#include "base/file.h"
#include "base/text.h"
#include "perfdata/record.h"
#include "segment/segment_writer.h"
#include "synthetic.h"

#include "check.h"

#include <fcntl.h>

#define CODE 0x10000
#define SECOND(n) (SYNTHETIC_START_NS + NS_PER_SEC * (n))

static char *write_segment(const char *folder, uint64_t sequence, uint64_t start_ns,
                           const struct buffer *context)
{
    char *path = xasprintf("%s/20260301T031200Z-%06u-0a1b.perf.data", folder, (unsigned)sequence);
    _cleanup_close_ int fd = open(path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    _cleanup_(segment_writer_freep) struct segment_writer *writer = NULL;
    _cleanup_(description_done) struct description description = {0};

    synthetic_describe(&(struct synthetic_segment){.sequence = sequence, .start_ns = start_ns},
                       &description);
    must(segment_writer_open(fd, &description, false, &writer));
    must(segment_writer_add_records(writer, CHUNK_CONTEXT, CPU_ANY, context->data, context->size));
    must(segment_writer_end_round(writer));
    must(segment_writer_mark_progress(writer, start_ns + 10 * NS_PER_SEC));
    must(segment_writer_finish(writer, SEGMENT_ROTATED));
    return path;
}

/* The first segment has seconds 0 to 10, and its program is sampled from second 5 on. */
static bool is_fetched(uint32_t pid, unsigned first, unsigned last, unsigned arrival)
{
    const struct record_map map = {
        .pid = SYNTHETIC_PID, .start = CODE, .length = 4096, .path = ANON_MAP_NAME};
    _cleanup_(scratch_removep) char *folder = scratch_make();
    _cleanup_(late_names_done) struct late_names late = {0};
    _cleanup_(segment_freep) struct segment *segment = NULL;
    _cleanup_(buffer_done) struct buffer records = {0};
    _cleanup_free_ char *path = NULL;

    record_append_fork(&records, SYNTHETIC_PID, SYNTHETIC_PID, SECOND(5));
    record_append_map(&records, &map, SECOND(5));
    late_names_note_context(&late, cursor_over(records.data, records.size));
    path = write_segment(folder, 1, SECOND(0), &records);

    records.size = 0;
    record_append_late_note(&records, pid, SECOND(first), SECOND(last), SECOND(arrival));
    record_append_jit_note(&records, pid, CODE, 16, "awaited", SECOND(arrival));
    record_append_jit_note(&records, pid, CODE + 16, 16, "prompt", SECOND(arrival));
    free(write_segment(folder, 2, SECOND(arrival), &records));

    records.size = 0;
    must(segment_open(path, &segment));
    late_names_fetch(&late, segment, segment->index.chunks.count, SECOND(10), &records);
    assert_null(memmem(records.data, records.size, "prompt", 6));
    return memmem(records.data, records.size, "awaited", 7);
}

static void test_only_the_program_that_waited_gets_the_name(void **state)
{
    (void)state;
    assert_true(is_fetched(SYNTHETIC_PID, 5, 6, 10));
    assert_true(is_fetched(SYNTHETIC_PID, 5, 500, 600));
    assert_false(is_fetched(SYNTHETIC_PID, 1, 4, 10));   /* it had the pid before */
    assert_false(is_fetched(SYNTHETIC_PID, 11, 12, 20)); /* or afterwards */
    assert_false(is_fetched(SYNTHETIC_PID + 1, 5, 6, 10));
    assert_false(is_fetched(SYNTHETIC_PID, 5, 500, 900));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_only_the_program_that_waited_gets_the_name),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
