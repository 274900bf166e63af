#include "store/late_names.h"

#include "base/text.h"
#include "perfdata/record.h"
#include "store/catalog.h"

#include <dirent.h>
#include <pthread.h>
#include <sys/stat.h>
#include <time.h>

/* As long as the daemon lets an address wait for its name, and a little for the round to end. */
#define LATENESS_MAX_NS (11 * NS_PER_MIN)
#define LATER_SEGMENTS_MAX 32
#define NAMES_MAX_BYTES (16 * MiB)

/* The latest to have a pid. */
struct program {
    uint64_t first_ns; /* of its samples */
    bool has_jit_code;
};

struct search {
    const struct late_names *late;
    uint64_t end_ns;
    struct chunk_decoder decoder;
    bool wants_next; /* the record before said that it is late, and about one of the programs */
    struct buffer *out;
};

void late_names_done(struct late_names *late)
{
    map_for_each (slot, &late->programs)
        free(slot->value);
    map_done(&late->programs);
    *late = (struct late_names){0};
}

static void note_fork(struct late_names *late, const struct raw_record *record)
{
    struct cursor body = raw_record_body(record);
    uint32_t pid = cursor_u32(&body);
    struct program *program;

    cursor_u32(&body); /* the parent */
    if (cursor_u32(&body) != pid)
        return;
    program = xnew(struct program);
    program->first_ns = raw_record_time(record);
    free(map_put(&late->programs, pid, program));
}

void late_names_note_context(struct late_names *late, struct cursor records)
{
    struct raw_record record;
    struct program *program;
    struct parsed_mmap map;

    while (raw_record_next(&records, &record) > 0) {
        if (record.type == PERF_RECORD_FORK)
            note_fork(late, &record);
        else if (raw_record_map(&record, &map) && text_after_prefix(map.path, ANON_MAP_NAME) &&
                 (program = map_get(&late->programs, map.pid)))
            program->has_jit_code = late->has_jit_code = true;
    }
}

/* Two programs never have one pid at once, so it is enough that their times meet. */
static bool is_about_known_program(const struct search *search, const struct record_note *note)
{
    const struct program *program = map_get(&search->late->programs, note->pid);
    uint64_t last_ns = note->address;
    uint64_t first_ns = last_ns - MIN(last_ns, note->length * NS_PER_MS);

    return program && program->has_jit_code && program->first_ns <= last_ns &&
           MAX(first_ns, program->first_ns) < search->end_ns;
}

static void search_records(struct search *search, struct cursor records)
{
    struct raw_record record;
    struct record_note note;

    while (raw_record_next(&records, &record) > 0 && search->out->size < NAMES_MAX_BYTES) {
        bool is_note = raw_record_note(&record, &note);

        if (is_note && note.type == NOTE_JIT_SYMBOL && search->wants_next)
            record_append_jit_note(search->out, note.pid, note.address, note.length, note.name,
                                   search->end_ns - 1);
        search->wants_next =
            is_note && note.type == NOTE_LATE && is_about_known_program(search, &note);
    }
}

static bool is_too_late(const struct search *search, uint64_t time_ns)
{
    return time_ns > search->end_ns && time_ns - search->end_ns > LATENESS_MAX_NS;
}

static void search_segment(struct search *search, const struct segment *segment, size_t first)
{
    for (size_t i = first; i < segment->index.chunks.count; i++) {
        const struct segment_chunk *chunk = &segment->index.chunks.items[i];
        struct cursor records;

        if (chunk->info.kind != CHUNK_CONTEXT || is_too_late(search, chunk->info.first_ns))
            continue;
        if (segment_read_records(segment, chunk, &search->decoder, &records) >= 0)
            search_records(search, records);
        else
            search->wants_next = false;
    }
}

/* False if no later one can have names either. */
static bool search_file(struct search *search, const struct segment_summary *earlier,
                        const char *path)
{
    _cleanup_(segment_freep) struct segment *segment = NULL;

    if (catalog_open_path(path, &segment) < 0)
        return true;
    if (!boot_id_equal(&segment->summary.span.boot, &earlier->span.boot) ||
        !streq(segment->summary.session, earlier->session) ||
        is_too_late(search, segment->summary.span.start_ns))
        return false;
    search_segment(search, segment, 0);
    return true;
}

/* Of a segment's name, also with the hash that the shipper adds; otherwise 0. */
static uint64_t sequence_in(const char *name)
{
    const char *dash = strstr(name, "Z-");

    return dash && has_segment_suffix(name) && name[0] != '.' ? strtoull(dash + 2, NULL, 10) : 0;
}

struct sibling {
    uint64_t sequence;
    char *name;
};

static int compare_siblings(const void *a, const void *b)
{
    return COMPARE(((const struct sibling *)a)->sequence, ((const struct sibling *)b)->sequence);
}

/*
 * The folder that was listed last. A long window asks once for each of its segments, which would
 * otherwise take time by the square of their number.
 */
static struct {
    pthread_mutex_t lock;
    struct stat status;
    bool is_settled; /* it was listed so long after its last change that the next will show */
    ARRAY(struct sibling) siblings;
} listed = {.lock = PTHREAD_MUTEX_INITIALIZER};

#define SETTLED_AFTER_SEC 2

static void list_folder(DIR *listing)
{
    struct stat status = {0};
    bool is_known = fstat(dirfd(listing), &status) == 0;

    if (is_known && listed.is_settled && status.st_dev == listed.status.st_dev &&
        status.st_ino == listed.status.st_ino &&
        status.st_ctim.tv_sec == listed.status.st_ctim.tv_sec)
        return;
    array_for_each (sibling, &listed.siblings)
        free(sibling->name);
    listed.siblings.count = 0;
    listed.status = status;
    listed.is_settled = is_known && time(NULL) - status.st_ctim.tv_sec > SETTLED_AFTER_SEC;
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (sequence_in(entry->d_name))
            array_push(&listed.siblings,
                       (struct sibling){sequence_in(entry->d_name), xstrdup(entry->d_name)});
}

static void search_folder(struct search *search, const struct segment *segment)
{
    const char *slash = strrchr(segment->path, '/');
    _cleanup_free_ char *folder =
        slash ? xstrndup(segment->path, (size_t)(slash - segment->path) + 1) : xstrdup("./");
    _cleanup_(array_done) ARRAY(struct sibling) later = {0};
    DIR *listing = opendir(folder);
    bool goes_on = true;

    if (!listing)
        return;
    pthread_mutex_lock(&listed.lock);
    list_folder(listing);
    array_for_each (sibling, &listed.siblings)
        if (sibling->sequence > segment->summary.sequence &&
            sibling->sequence - segment->summary.sequence <= LATER_SEGMENTS_MAX)
            array_push(&later, (struct sibling){sibling->sequence, xstrdup(sibling->name)});
    pthread_mutex_unlock(&listed.lock);
    closedir(listing);
    array_sort(&later, compare_siblings);
    array_for_each (sibling, &later) {
        _cleanup_free_ char *path = xasprintf("%s%s", folder, sibling->name);

        goes_on = goes_on && search_file(search, &segment->summary, path);
        free(sibling->name);
    }
}

void late_names_fetch(const struct late_names *late, const struct segment *segment, size_t first,
                      uint64_t end_ns, struct buffer *out)
{
    struct search search = {.late = late, .end_ns = end_ns, .out = out};

    if (!late->has_jit_code)
        return;
    search_segment(&search, segment, first);
    if (segment->summary.sequence)
        search_folder(&search, segment);
    chunk_decoder_done(&search.decoder);
}
