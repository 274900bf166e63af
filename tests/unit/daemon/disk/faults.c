/*
 * store-faults OUT: records a small session while the Nth write, sync, rename or allocation fails,
 * for every N, and cuts an open segment at every byte. After each it repairs the store, and checks
 * that all that was synced is in sealed, sound files. Each distinct file goes to OUT as
 * SAMPLES-HASH.perf.data, for stock perf to judge.
 */
#include "base/file.h"
#include "base/log.h"
#include "common/store/synthetic.h"
#include "disk/segment_sink.h"
#include "injection.h"
#include "store/repair.h"
#include "store/segment_name.h"
#include "store/verify.h"

#include <inttypes.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xxhash.h>

#define ROUND_SAMPLES (SYNTHETIC_CPUS * 3ULL)

static const struct disk_manager_limits limits = {.max_size = GiB, .keep_free = 0};
static const char *out_folder;
static char situation[64];

#define expect(condition) \
    must((condition) ? 0 : fail(-EINVAL, "%s: line %d: %s", situation, __LINE__, #condition))

static void stay_silent(int priority, const char *line)
{
    (void)priority, (void)line;
}

static void keep_for_perf(const struct catalog_entry *entry)
{
    _cleanup_(buffer_done) struct buffer bytes = {0};
    _cleanup_free_ char *path = NULL;

    must(read_file_at(AT_FDCWD, entry->path, MiB, &bytes));
    path = xasprintf("%s/%" PRIu64 "-%016" PRIx64 SEALED_SUFFIX, out_folder, entry->summary.samples,
                     (uint64_t)XXH3_64bits(bytes.data, bytes.size));
    if (access(path, F_OK) < 0)
        write_plain_file(path, bytes.data, bytes.size);
}

static uint64_t check_and_count(const char *store)
{
    _cleanup_(catalog_done) struct catalog catalog = {0};
    uint64_t samples = 0;

    must(catalog_load_session(&catalog, store, "default"));
    expect(catalog.rejects.count == 0);
    array_for_each (entry, &catalog.entries) {
        _cleanup_(segment_freep) struct segment *segment = NULL;
        _cleanup_(verify_report_done) struct verify_report report = {0};

        must(catalog_open(entry, &segment));
        verify_segment(segment, &report);
        expect(!entry->is_open && report.n_problems == 0);
        samples += report.samples;
        keep_for_perf(entry);
    }
    return samples;
}

static uint64_t restart_and_count(const char *store)
{
    struct disk_manager *disk_manager = NULL;

    must(disk_manager_open(store, &limits, &disk_manager));
    disk_manager_free(disk_manager);
    return check_and_count(store);
}

static void record_segment(struct segment_sink *segment_sink, const struct synthetic_segment *shape)
{
    _cleanup_(description_done) struct description description = {0};

    synthetic_describe(shape, &description);
    if (segment_sink_begin(segment_sink, &description) < 0)
        return;
    for (uint32_t round = 0; round < shape->rounds; round++) {
        _cleanup_(buffer_done) struct buffer chunks = {0};

        synthetic_round(shape, round, &chunks);
        if (segment_sink_append(segment_sink, chunks.data, chunks.size) < 0 ||
            segment_sink_end_round(segment_sink, synthetic_round_end(shape, round)) < 0)
            return;
        injection->synced_samples += ROUND_SAMPLES;
    }
    (void)segment_sink_seal(segment_sink, SEGMENT_ROTATED);
}

static void record_session(const char *store)
{
    _cleanup_(disk_manager_freep) struct disk_manager *disk_manager = NULL;
    _cleanup_(segment_sink_freep) struct segment_sink *segment_sink = NULL;

    if (disk_manager_open(store, &limits, &disk_manager) < 0)
        return;
    must(segment_sink_open(disk_manager, "default", STREAM_CPU, &(struct retention){0},
                           &segment_sink));
    for (uint64_t i = 0; i < 2; i++)
        record_segment(
            segment_sink,
            &(struct synthetic_segment){.start_ns = SYNTHETIC_START_NS + 2 * i * SYNTHETIC_ROUND_NS,
                                        .rounds = 2,
                                        .samples = 3});
}

static void start_and_stop(const char *store)
{
    _cleanup_(disk_manager_freep) struct disk_manager *disk_manager = NULL;

    (void)disk_manager_open(store, &limits, &disk_manager);
}

/* Runs WORK in a child with the Nth call at fault. False if it made fewer calls. */
static bool run_with_fault(void (*work)(const char *), const char *store, enum fault fault,
                           unsigned n)
{
    pid_t child;
    int status;

    (void)snprintf(situation, sizeof(situation), "fault %d at call %u", fault, n);
    injection_prepare(fault, n);
    child = fork();
    if (child == 0) {
        injection_arm();
        work(store);
        _exit(0);
    }
    expect(waitpid(child, &status, 0) == child);
    expect(status == 0 || (injection_ends_process(fault) && injection->calls >= n));
    return injection->calls >= n;
}

/* Of the open file, only what was synced is left. */
static void cut_power(const char *store)
{
    _cleanup_(catalog_done) struct catalog catalog = {0};

    must(catalog_load_session(&catalog, store, "default"));
    array_for_each (entry, &catalog.entries)
        if (entry->is_open)
            expect(truncate(entry->path, (off_t)injection->synced_size) == 0);
}

static unsigned fail_each_call_of_recording(enum fault fault)
{
    for (unsigned n = 1;; n++) {
        _cleanup_(scratch_removep) char *store = scratch_make();
        bool was_hit = run_with_fault(record_session, store, fault, n);
        uint64_t samples;

        if (fault == FAULT_POWER_CUT)
            cut_power(store);
        samples = restart_and_count(store);
        /* A round that was written but never confirmed may be kept, unless we lived to cut it. */
        expect(samples == injection->synced_samples ||
               (fault != FAULT_ONCE && samples == injection->synced_samples + ROUND_SAMPLES));
        /* One failure costs at most one segment; the next records again. */
        expect(fault != FAULT_ONCE || samples >= 2 * ROUND_SAMPLES);
        if (!was_hit) {
            expect(samples == 4 * ROUND_SAMPLES);
            return n - 1;
        }
    }
}

static const struct synthetic_segment crashed = {
    .sequence = 1, .start_ns = SYNTHETIC_START_NS, .rounds = 3, .samples = 3};

/* The second segment's last chunk is damaged, so its repair takes the other way. */
static void write_crashed_store(const char *store)
{
    struct synthetic_segment second = crashed;
    _cleanup_free_ char *path = NULL;
    struct segment_outline outline;

    free(synthetic_write(store, &crashed));
    second.sequence = 2;
    second.start_ns = synthetic_round_end(&crashed, 2);
    path = synthetic_write(store, &second);
    must(segment_read_outline(path, &outline));
    flip_byte(path, outline.file_size - 20);
}

static unsigned fail_each_call_of_repair(enum fault fault)
{
    for (unsigned n = 1;; n++) {
        _cleanup_(scratch_removep) char *store = scratch_make();
        bool was_hit;

        write_crashed_store(store);
        was_hit = run_with_fault(start_and_stop, store, fault, n);
        expect(restart_and_count(store) == 6 * ROUND_SAMPLES - crashed.samples);
        if (!was_hit)
            return n - 1;
    }
}

static uint64_t samples_in_whole_rounds(const struct segment *segment, uint64_t size)
{
    uint64_t samples = 0;

    array_for_each (chunk, &segment->index.chunks) {
        bool ends_round =
            chunk == array_last(&segment->index.chunks) || chunk[1].round != chunk->round;

        if (ends_round && chunk->offset + chunk->size + sizeof(struct perf_event_header) <= size)
            samples += ROUND_SAMPLES;
    }
    return samples;
}

static unsigned cut_at_each_byte(bool zero_filled)
{
    _cleanup_(scratch_removep) char *store = scratch_make();
    _cleanup_free_ char *path = synthetic_write(store, &crashed);
    _cleanup_free_ char *sealed = sealed_path_of(path);
    _cleanup_(segment_freep) struct segment *whole = NULL;
    _cleanup_(buffer_done) struct buffer bytes = {0};
    unsigned cuts = 0;

    must(segment_open(path, &whole));
    must(read_file_at(AT_FDCWD, path, MiB, &bytes));
    for (uint64_t size = whole->data_start + whole->description.preamble.size; size <= bytes.size;
         size++, cuts++) {
        uint64_t intact = size;

        (void)snprintf(situation, sizeof(situation), "cut at %" PRIu64, size);
        write_plain_file(path, bytes.data, size);
        expect(!zero_filled || truncate(path, (off_t)(bytes.size + 4 * KiB)) == 0);
        while (zero_filled && intact < bytes.size && bytes.data[intact] == 0)
            intact++;
        must(segment_repair(path));
        expect(check_and_count(store) == samples_in_whole_rounds(whole, intact));
        expect(unlink(sealed) == 0);
    }
    return cuts;
}

int main(int argc, char **argv)
{
    if (argc != 2)
        return 2;
    out_folder = argv[1];
    log_set_sink(stay_silent);
    injection_setup();
    for (enum fault fault = 0; fault < FAULTS; fault++)
        printf("%u %u\n", fail_each_call_of_recording(fault), fail_each_call_of_repair(fault));
    printf("%u %u\n", cut_at_each_byte(false), cut_at_each_byte(true));
    return 0;
}
