#include "synthetic.h"

#include "base/file.h"
#include "base/map.h"
#include "base/output.h"
#include "base/text.h"
#include "segment/segment_writer.h"
#include "store/pack.h"
#include "store/segment_name.h"

#include <ftw.h>
#include <unistd.h>

#define PROGRAM_START 0x400000
#define PROGRAM_LENGTH 0x100000
#define KERNEL_START 0xffffffff81000000
#define DISTINCT_STACKS 500

void must(int result)
{
    if (result >= 0)
        return;
    (void)fprintf(stderr, "%s\n", error_text(result));
    abort();
}

void synthetic_describe(const struct synthetic_segment *segment, struct description *ret)
{
    struct perf_event_attr attr =
        record_stored_attr(PERF_TYPE_SOFTWARE, segment->event, 99, true, true);

    *ret = (struct description){
        .hostname = xstrdup("synthetic"),
        .arch = xstrdup("x86_64"),
        .session = xstrdup("default"),
        .cpus_available = SYNTHETIC_CPUS,
        .cpus_online = SYNTHETIC_CPUS,
        .level = 3,
        .boot = {{0xb0, segment->boot}},
        .anchor = {SYNTHETIC_WALL_OFFSET_NS + segment->wall_step_ns, segment->suspended_ns},
        .start_ns = segment->start_ns,
        .cause_before = segment->cause_before,
        .lost_before = segment->lost_before,
        .sequence = segment->sequence,
    };
    labels_set(&ret->labels, "zone", "test");
    description_add_event(ret, segment->event ? "task-clock" : "cpu-clock", &attr,
                          &(uint64_t){STORED_EVENT_ID}, 1);
    record_append_kernel_map(&ret->preamble, KERNEL_START, KERNEL_START + MiB,
                             &(struct build_id){0});
    record_append_cgroup(&ret->preamble, 1, "/", 0);
}

uint64_t synthetic_round_end(const struct synthetic_segment *segment, uint32_t round)
{
    return segment->start_ns + (round + 1) * SYNTHETIC_ROUND_NS;
}

int64_t synthetic_wall_end(const struct synthetic_segment *segment)
{
    return SYNTHETIC_WALL_OFFSET_NS + segment->wall_step_ns +
           (int64_t)synthetic_round_end(segment, segment->rounds - 1);
}

uint64_t synthetic_sample_time(const struct synthetic_segment *segment, uint32_t round,
                               uint32_t cpu, uint32_t sample)
{
    return segment->start_ns + round * SYNTHETIC_ROUND_NS +
           sample * (SYNTHETIC_ROUND_NS / segment->samples) + cpu;
}

static void append_context(struct buffer *out, uint32_t round, uint64_t time_ns)
{
    char path[32];
    struct record_map map = {
        .pid = SYNTHETIC_PID, .start = PROGRAM_START, .length = PROGRAM_LENGTH, .path = path};

    text_format(path, sizeof(path), "/synthetic/stage%u", round);
    map.id = build_id_from(basename(path), strlen(basename(path)));
    record_append_fork(out, SYNTHETIC_PID, SYNTHETIC_PID, time_ns);
    record_append_comm(out, SYNTHETIC_PID, SYNTHETIC_PID, basename(path), true, time_ns);
    record_append_map(out, &map, time_ns);
}

static void append_sample(struct buffer *out, uint32_t cpu, uint64_t time_ns)
{
    uint64_t stack = hash_u64(time_ns) % DISTINCT_STACKS, depth = 4 + stack % 12;
    struct stored_sample sample = {
        .header = {PERF_RECORD_SAMPLE, PERF_RECORD_MISC_USER,
                   (uint16_t)(sizeof(sample) + (depth + 3) * sizeof(uint64_t))},
        .id = STORED_EVENT_ID,
        .ip = PROGRAM_START + hash_pair(stack, 0) % PROGRAM_LENGTH,
        .pid = SYNTHETIC_PID,
        .tid = SYNTHETIC_PID,
        .time_ns = time_ns,
        .cpu = cpu,
        .period = 1,
    };

    buffer_append(out, &sample, sizeof(sample));
    buffer_u64(out, depth + 1);
    buffer_u64(out, (uint64_t)PERF_CONTEXT_USER);
    for (uint64_t i = 0; i < depth; i++)
        buffer_u64(out, PROGRAM_START + hash_pair(stack >> i, i) % PROGRAM_LENGTH);
    buffer_u64(out, 1);
}

void synthetic_round(const struct synthetic_segment *segment, uint32_t round, struct buffer *out)
{
    _cleanup_(chunk_encoder_freep) struct chunk_encoder *encoder = chunk_encoder_new(3);
    _cleanup_(buffer_done) struct buffer records = {0};
    uint64_t end_ns = synthetic_round_end(segment, round), start_ns = end_ns - SYNTHETIC_ROUND_NS;

    if (segment->samples)
        append_context(&records, round, start_ns);
    chunk_encode(encoder, CHUNK_CONTEXT, CPU_ANY, records.data, records.size, out);
    for (uint32_t cpu = 0; cpu < SYNTHETIC_CPUS; cpu++) {
        records.size = 0;
        for (uint32_t i = 0; i < segment->samples; i++)
            append_sample(&records, cpu, synthetic_sample_time(segment, round, cpu, i));
        chunk_encode(encoder, CHUNK_SAMPLES, cpu, records.data, records.size, out);
    }
    if (segment->lost)
        chunk_encode_gap(GAP_RING_OVERFLOW, 1, start_ns, end_ns, segment->lost, out);
}

static void write_rounds(int fd, const struct synthetic_segment *segment,
                         const struct description *description)
{
    _cleanup_(segment_writer_freep) struct segment_writer *writer = NULL;
    _cleanup_(buffer_done) struct buffer chunks = {0};

    must(segment_writer_open(fd, description, false, &writer));
    if (segment->earlier_end_wall_ns)
        segment_writer_follow(writer, segment->earlier_end_wall_ns);
    for (uint32_t round = 0; round < segment->rounds; round++) {
        chunks.size = 0;
        if (segment->samples || segment->lost)
            synthetic_round(segment, round, &chunks);
        must(segment_writer_append(writer, chunks.data, chunks.size));
        must(segment_writer_end_round(writer));
        must(segment_writer_mark_progress(writer, synthetic_round_end(segment, round)));
    }
    if (segment->end != SEGMENT_UNFINISHED)
        must(segment_writer_finish(writer, segment->end));
}

static int create(const char *path)
{
    int fd = open(path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);

    must(fd < 0 ? fail_errno("%s", path) : 0);
    return fd;
}

char *synthetic_write(const char *store, const struct synthetic_segment *segment)
{
    _cleanup_(description_done) struct description description = {0};
    _cleanup_free_ char *folder = session_folder(store, "default");
    _cleanup_close_ int fd = -1;
    struct segment_name name = {0, segment->sequence, segment->end == SEGMENT_UNFINISHED, false};
    char *path;

    synthetic_describe(segment, &description);
    name.start_sec =
        (description.anchor.wall_offset_ns + (int64_t)segment->start_ns) / (int64_t)NS_PER_SEC;
    path = segment_name_path(folder, &name);
    must(make_directories_at(AT_FDCWD, folder, 0755));
    fd = create(path);
    write_rounds(fd, segment, &description);
    return path;
}

/* In memory if possible, where syncing is free. */
void synthetic_pack(const char *path)
{
    _cleanup_(segment_freep) struct segment *segment = NULL;
    _cleanup_(output_done) struct output output = {0};
    _cleanup_free_ char *archive = next_path_of(path);

    must(segment_open(path, &segment));
    must(output_open(&output, AT_FDCWD, archive, STORE_FILE_MODE));
    must(segment_pack(segment, output.fd));
    must(output_commit(&output));
    must(unlink(path));
}

char *scratch_make(void)
{
    char *folder =
        xasprintf("%s/perfcomp-test-XXXXXX", access("/dev/shm", W_OK) == 0 ? "/dev/shm" : "/tmp");

    must(mkdtemp(folder) ? 0 : fail_errno("%s", folder));
    return folder;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    return remove(path);
}

void scratch_remove(char *folder)
{
    (void)nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    free(folder);
}

void write_plain_file(const char *path, const void *data, size_t size)
{
    _cleanup_close_ int fd = create(path);

    must(write_all(fd, data, size));
}

void flip_byte(const char *path, uint64_t offset)
{
    _cleanup_close_ int fd = open(path, O_RDWR | O_CLOEXEC);
    uint8_t byte;

    must(pread_all(fd, &byte, 1, offset));
    byte ^= 0x55;
    must(pwrite_all(fd, &byte, 1, offset));
}
