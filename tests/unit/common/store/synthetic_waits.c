#include "synthetic_waits.h"

#include "base/file.h"
#include "base/map.h"
#include "base/text.h"
#include "segment/segment_writer.h"

#define PROGRAM_START 0x400000
#define PROGRAM_LENGTH 0x100000

struct wait_round {
    uint64_t start_ns, end_ns;
    struct buffer context, samples;
    struct map *programs; /* that the segment has described, by pid */
};

static void describe_program(struct wait_round *round, const struct synthetic_wait *wait,
                             uint64_t time_ns)
{
    const char *known = map_put(round->programs, wait->pid, (void *)wait->program);
    _cleanup_free_ char *path = xasprintf("/synthetic/%s", wait->program);

    if (known && streq(known, wait->program))
        return;
    record_append_fork(&round->context, wait->pid, wait->pid, time_ns);
    record_append_comm(&round->context, wait->pid, wait->pid, wait->program, true, time_ns);
    record_append_map(
        &round->context,
        &(struct record_map){.pid = wait->pid,
                             .start = PROGRAM_START,
                             .length = PROGRAM_LENGTH,
                             .path = path,
                             .id = build_id_from(wait->program, strlen(wait->program))},
        time_ns);
}

static void append_piece(struct buffer *out, uint32_t pid, const struct wait *piece)
{
    struct {
        struct stored_sample head;
        uint64_t depth, chain[2], cgroup;
        uint8_t wait[STORED_WAIT_SIZE];
    } sample = {
        .head = {.header = {PERF_RECORD_SAMPLE, PERF_RECORD_MISC_USER, sizeof(sample)},
                 .id = STORED_EVENT_ID,
                 .ip = PROGRAM_START + piece->kind,
                 .pid = pid,
                 .tid = pid},
        .depth = 2,
        .chain = {(uint64_t)PERF_CONTEXT_USER, PROGRAM_START + piece->kind},
        .cgroup = 1,
    };

    wait_encode(piece, &sample);
    buffer_append(out, &sample, sizeof(sample));
}

static void add_wait(struct wait_round *round, const struct synthetic_wait *wait)
{
    struct wait piece = {.start_ns = SYNTHETIC_START_NS + wait->start_ms * NS_PER_MS,
                         .end_ns = SYNTHETIC_START_NS + wait->end_ms * NS_PER_MS,
                         .kind = wait->kind,
                         .flags = wait->is_idle ? WAIT_IDLE : 0};

    piece.began_ns = piece.start_ns;
    piece.period_ns = (piece.end_ns - piece.start_ns) * (wait->extra_weight + 1);
    if (piece.end_ns > round->end_ns)
        piece.flags |= WAIT_ONGOING;
    else
        piece.waker = wait->waker;
    if (!wait_clip(&piece, round->start_ns, round->end_ns))
        return;
    describe_program(round, wait, piece.end_ns - 1);
    append_piece(&round->samples, wait->pid, &piece);
    if (piece.began_ns < piece.start_ns && piece.waker.pid)
        wait_end_append(&round->context,
                        &(struct wait_end){wait->pid, wait->pid, piece.began_ns, piece.waker},
                        piece.end_ns - 1);
}

static void write_round(struct segment_writer *writer, struct wait_round *round)
{
    must(segment_writer_add_records(writer, CHUNK_CONTEXT, CPU_ANY, round->context.data,
                                    round->context.size));
    must(segment_writer_add_records(writer, CHUNK_SAMPLES, 0, round->samples.data,
                                    round->samples.size));
    must(segment_writer_end_round(writer));
    must(segment_writer_mark_progress(writer, round->end_ns));
    buffer_done(&round->context);
    buffer_done(&round->samples);
}

void synthetic_write_waits(const char *store, const struct synthetic_segment *segment,
                           const struct synthetic_wait *waits, size_t count)
{
    struct segment_name name = {(SYNTHETIC_WALL_OFFSET_NS + (int64_t)segment->start_ns) /
                                    (int64_t)NS_PER_SEC,
                                segment->sequence, false, false};
    _cleanup_free_ char *folder = stream_folder(store, "default", STREAM_WAITS);
    _cleanup_free_ char *path = segment_name_path(folder, &name);
    _cleanup_(description_done) struct description description = {0};
    _cleanup_(segment_writer_freep) struct segment_writer *writer = NULL;
    _cleanup_(map_done) struct map programs = {0};
    _cleanup_close_ int fd = -1;

    synthetic_describe(segment, &description);
    description.events.items[0].attr = wait_attr(true);
    free(description.events.items[0].name);
    description.events.items[0].name = xstrdup(WAIT_EVENT_NAME);
    must(make_directories_at(AT_FDCWD, folder, 0755));
    fd = open(path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    must(segment_writer_open(fd, &description, false, &writer));
    for (uint32_t i = 0; i < segment->rounds; i++) {
        struct wait_round round = {.end_ns = synthetic_round_end(segment, i),
                                   .programs = &programs};

        round.start_ns = round.end_ns - SYNTHETIC_ROUND_NS;
        for (size_t j = 0; j < count; j++)
            add_wait(&round, &waits[j]);
        write_round(writer, &round);
    }
    must(segment_writer_finish(writer, segment->end));
}
