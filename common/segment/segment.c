/*
 * Opening reads the head, which has the description, and then the footer and the index. If either
 * of those is missing or damaged, it scans the chunk headers instead. layout.h has the structures.
 */
#include "segment/segment.h"

#include "base/file.h"
#include "base/text.h"
#include "perfdata/record.h"
#include "segment/archive.h"
#include "segment/pipe.h"

#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#define SEARCH_STEP (64 * KiB)

/* What an archive says of its segment's size is believed up to this many times its own. */
#define PACKING_RATIO_MAX 64

/* Longer names are not paths, and would overflow an entry's size. */
#define BUILD_ID_NAME_MAX 4096

/*
 * Where chunk headers had to be read and one was damaged, the bytes up to the next sound one are
 * listed as a placeholder: a chunk that cannot be read, with the times of its round and the kind it
 * may be.
 */
static bool is_placeholder(const struct segment_chunk *chunk)
{
    return chunk->info.raw_size == 0;
}

static int damaged_head(void)
{
    return fail(-EBADMSG, "its head is damaged or cut short");
}

/* From the opening and not from perf's header, which has no checksum until the file is sealed. */
static uint64_t head_data_start(const struct segment_opening *opening)
{
    uint64_t attr_entry = (uint64_t)opening->attr_size + sizeof(struct perf_file_section);

    return ALIGN_UP(sizeof(struct segment_head) + opening->n_ids * sizeof(uint64_t) +
                        opening->n_events * attr_entry + opening->json_size,
                    8);
}

static bool opening_is_plausible(const struct segment_opening *opening, uint64_t file_size)
{
    return opening->n_events >= 1 && opening->n_events <= DESCRIPTION_EVENTS_MAX &&
           opening->attr_size >= PERF_ATTR_SIZE_VER0 &&
           opening->attr_size <= DESCRIPTION_ATTR_MAX &&
           head_data_start(opening) + opening->preamble_size <= MIN(file_size, SEGMENT_PART_MAX);
}

static bool parse_events(struct cursor *body, const struct segment_opening *opening,
                         struct description *description)
{
    struct cursor ids = *body;

    cursor_take_array(body, opening->n_ids, sizeof(uint64_t));
    for (uint32_t i = 0, ids_left = opening->n_ids; i < opening->n_events; i++) {
        struct described_event event = {.attr_bytes = {0}};
        uint64_t n_ids;

        cursor_copy(body, event.attr_bytes, opening->attr_size);
        cursor_u64(body); /* where its ids are, which follows from their order */
        n_ids = cursor_u64(body) / sizeof(uint64_t);
        if (n_ids > ids_left)
            return false;
        for (ids_left -= (uint32_t)n_ids; n_ids > 0; n_ids--)
            array_push(&event.ids, cursor_u64(&ids));
        array_push(&description->events, event);
    }
    return !body->overrun;
}

static int parse_description(const struct buffer *bytes, const struct segment_opening *opening,
                             struct description *description)
{
    struct cursor body = cursor_over(bytes->data, bytes->size);
    const char *json;

    cursor_take(&body, sizeof(struct segment_head));
    if (!parse_events(&body, opening, description))
        return damaged_head();
    json = cursor_take(&body, opening->json_size);
    if (!json || description_parse_json(description, json, opening->json_size) < 0)
        return damaged_head();
    buffer_append(&description->preamble, bytes->data + head_data_start(opening),
                  opening->preamble_size);
    description->boot = opening->start.boot;
    description->anchor = opening->start.anchor;
    description->start_ns = opening->start.start_ns;
    description->cause_before = opening->cause_before;
    description->lost_before = opening->lost_before;
    description->sequence = opening->sequence;
    description->retention = opening->retention;
    return 0;
}

static int check_signature(const struct segment_head *head, size_t size)
{
    if (size < offsetof(struct segment_head, progress) ||
        head->signature.magic != SEGMENT_SIGNATURE_MAGIC)
        return fail(-ENOTSEGMENT, "perfcomp did not write it, or its start is destroyed");
    if (head->signature.version > SEGMENT_FORMAT_VERSION)
        return fail(-ENEWERFORMAT,
                    "it has format version %u, and this perfcomp reads up to %d; upgrade perfcomp",
                    head->signature.version, SEGMENT_FORMAT_VERSION);
    return size < sizeof(*head) ? damaged_head() : 0;
}

/* The size is taken after the progress block, so that a growing file is never behind it. */
static int read_fixed_part(struct segment *segment, struct segment_head *ret)
{
    ssize_t size = pread(segment->fd, ret, sizeof(*ret), 0);
    struct stat status;

    if (size < 0 && (errno == EISDIR || errno == ESPIPE))
        return fail(-ENOTSEGMENT, "it is not a regular file");
    if (size < 0 || fstat(segment->fd, &status) < 0)
        return fail_errno("cannot read it");
    segment->file_size = (uint64_t)status.st_size;
    return check_signature(ret, (size_t)size);
}

static void hide_raw_machine_id(struct segment *segment)
{
    _cleanup_free_ char *raw = segment->description.machine_id;

    segment->description.machine_id = raw ? machine_id_from_raw(raw) : NULL;
    segment->has_raw_machine_id = segment->description.machine_id != NULL;
}

/* BYTES are the head, which has OPENING, and the preamble. */
static int head_parse(struct segment *segment, const struct buffer *bytes,
                      const struct segment_opening *opening)
{
    int r = opening->checksum == opening_checksum(bytes)
                ? parse_description(bytes, opening, &segment->description)
                : damaged_head();

    if (r >= 0 && !(opening->flags & SEGMENT_ID_IS_SPECIFIC))
        hide_raw_machine_id(segment);
    return r;
}

/* Fills in SEGMENT's file size, description and data_start. */
static int head_read(struct segment *segment, struct segment_head *ret)
{
    _cleanup_(buffer_done) struct buffer bytes = {0};
    int r = read_fixed_part(segment, ret);

    if (r < 0)
        return r;
    if (!opening_is_plausible(&ret->opening, segment->file_size))
        return damaged_head();
    segment->data_start = head_data_start(&ret->opening);
    r = pread_into(segment->fd, segment->data_start + ret->opening.preamble_size, 0, &bytes);
    return r < 0 ? r : head_parse(segment, &bytes, &ret->opening);
}

void segment_index_done(struct segment_index *index)
{
    array_free(&index->chunks);
    array_free(&index->spans);
    gaps_done(&index->gaps);
    array_free(&index->ids.list);
}

static uint64_t host_key(const struct description *description)
{
    const char *host = description->machine_id ?: description->hostname ?: "";

    return XXH3_64bits(host, strlen(host));
}

/* The rate may differ, because every sample has its own period. */
static uint64_t event_key(const struct description *description)
{
    uint64_t key = 0;

    array_for_each (event, &description->events) {
        const struct perf_event_attr *attr = &event->attr;
        uint64_t fields[] = {attr->type,          attr->config,      attr->config1,
                             attr->config2,       attr->sample_type, attr->exclude_user,
                             attr->exclude_kernel};

        key = XXH3_64bits_withSeed(fields, sizeof(fields), key);
    }
    return key;
}

struct segment_summary segment_index_summarize(const struct segment_index *index,
                                               const struct description *description,
                                               enum segment_end end)
{
    struct segment_summary summary = {
        .span = index->spans.items[0],
        .end_anchor = array_last(&index->spans)->anchor,
        .sequence = description->sequence,
        .lost = gaps_lost(&index->gaps),
        .raw_bytes = description->preamble.size,
        .lost_before = description->lost_before,
        .host_key = host_key(description),
        .event_key = event_key(description),
        .retention = description->retention,
        .n_gaps = (uint32_t)index->gaps.list.count,
        .end = (uint8_t)end,
        .cause_before = (uint8_t)description->cause_before,
        .is_filtered = description->filter != NULL,
        .stream =
            description->events.count == 1 && wait_attr_matches(&description->events.items[0].attr)
                ? STREAM_WAITS
                : STREAM_CPU,
    };

    summary.span.end_ns = MAX(summary.span.start_ns, array_last(&index->spans)->end_ns);
    text_copy(summary.session, sizeof(summary.session), description->session ?: "");
    array_for_each (chunk, &index->chunks) {
        summary.samples += chunk->info.samples;
        summary.lost += chunk->info.lost;
        summary.raw_bytes += chunk->info.raw_size;
        summary.n_gaps += chunk->info.kind == CHUNK_GAP || is_placeholder(chunk);
    }
    return summary;
}

#define take_table(cursor, array, n)                                         \
    do {                                                                     \
        if (n) {                                                             \
            array_reserve(array, n);                                         \
            cursor_copy(cursor, (array)->items, (n)*array_item_size(array)); \
            (array)->count = (n);                                            \
        }                                                                    \
    } while (0)

static bool chunks_are_sound(const struct segment *segment, uint64_t data_end)
{
    uint64_t offset = segment->data_start;
    uint32_t round = 0;

    array_for_each (chunk, &segment->index.chunks) {
        bool fits = chunk->is_bare
                        ? chunk->info.raw_size == chunk->size
                        : chunk->size > CHUNK_HEADER_SIZE && chunk->size <= CHUNK_SIZE_MAX;

        if (!fits || chunk->offset < offset || chunk->offset > data_end ||
            chunk->size > data_end - chunk->offset || chunk->round < round ||
            chunk->info.raw_size == 0 || chunk->info.first_ns > chunk->info.last_ns)
            return false;
        offset = chunk->offset + chunk->size;
        round = chunk->round;
    }
    return data_end >= segment->data_start + segment->description.preamble.size;
}

static bool lists_are_sound(const struct segment_index *index)
{
    array_for_each (span, &index->spans)
        if (span->start_ns > span->end_ns)
            return false;
    array_for_each (gap, &index->gaps.list)
        if (gap->span.start_ns > gap->span.end_ns)
            return false;
    array_for_each (id, &index->ids.list) {
        uint8_t is_content_key;

        /* Not every byte is a valid bool. */
        memcpy(&is_content_key, &id->is_content_key, 1);
        if (id->size > BUILD_ID_MAX || is_content_key > 1)
            return false;
    }
    return true;
}

/* False if it is unreadable or damaged. */
static bool index_read(struct segment *segment, const struct segment_footer *footer)
{
    _cleanup_(buffer_done) struct buffer bytes = {0};
    struct segment_index *index = &segment->index;
    uint64_t size = segment->file_size - sizeof(*footer) - footer->index_offset;
    struct cursor tables;

    if (size > SEGMENT_PART_MAX ||
        pread_into(segment->fd, size, footer->index_offset, &bytes) < 0 ||
        XXH3_64bits(bytes.data, bytes.size) != footer->index_checksum)
        return false;
    tables = cursor_over(bytes.data, bytes.size);
    take_table(&tables, &index->chunks, footer->n_chunks);
    take_table(&tables, &index->spans, footer->n_spans);
    take_table(&tables, &index->gaps.list, footer->n_gaps);
    take_table(&tables, &index->ids.list, footer->n_ids);
    if (chunks_are_sound(segment, footer->data_end) && lists_are_sound(index))
        return true;
    segment_index_done(index);
    return false;
}

/*
 * A scan rebuilds the index from the chunk headers. Only whole rounds count: a round's samples may
 * need any of its context, and its time is covered only once all CPUs are in.
 *
 * Up to where the progress block points, bytes that make no sense are damage, and the scan goes on
 * at the next sound header. Past that point nothing was synced, and they end the file.
 */
struct scan {
    struct segment *segment;
    uint64_t offset;
    uint64_t promised_end; /* by the progress block, or 0 */
    uint64_t synced_end;
    uint32_t round;
    size_t whole_chunks; /* in the rounds that have ended */
    struct buffer bytes;
};

/* Reads up to SIZE bytes. A file that shrinks meanwhile simply ends. */
static int scan_peek(struct scan *scan, uint64_t offset, uint64_t size)
{
    int r = pread_into(scan->segment->fd, MIN(size, scan->segment->file_size - offset), offset,
                       &scan->bytes);

    return r == -ENODATA ? 0 : r;
}

static bool at_round_end(const struct scan *scan)
{
    return scan->bytes.size >= sizeof(finished_round) &&
           memcmp(scan->bytes.data, &finished_round, sizeof(finished_round)) == 0;
}

/*
 * The progress block vouches for the last round, whatever became of its mark. Zeros there are no
 * damage, though: they are what a power cut leaves of a round that never reached the disk whole.
 */
static bool at_promised_round_end(const struct scan *scan)
{
    struct perf_event_header mark;

    if (scan->offset + sizeof(mark) != scan->promised_end || scan->bytes.size < sizeof(mark))
        return false;
    memcpy(&mark, scan->bytes.data, sizeof(mark));
    return mark.size != 0;
}

/* The offset of the next sound header, or else the end of what was synced. */
static int find_header(struct scan *scan, uint64_t *ret)
{
    struct chunk chunk;

    for (uint64_t base = scan->offset + 1; base < scan->synced_end; base += SEARCH_STEP) {
        int r =
            scan_peek(scan, base, MIN(SEARCH_STEP + CHUNK_HEADER_SIZE, scan->synced_end - base));

        if (r < 0)
            return r;
        for (size_t i = 0; i + CHUNK_HEADER_SIZE <= scan->bytes.size; i++) {
            if (chunk_parse_header(scan->bytes.data + i, &chunk)) {
                *ret = base + i;
                return 0;
            }
        }
    }
    *ret = scan->synced_end;
    return 0;
}

static void add_chunk(struct scan *scan, const struct chunk_info *info, uint64_t size)
{
    struct segment_chunk entry = {
        .info = *info,
        .offset = scan->offset,
        .size = (uint32_t)MIN(size, UINT32_MAX),
        .round = scan->round,
    };

    array_push(&scan->segment->index.chunks, entry);
    scan->offset += size;
}

/* A round's context comes first, so what follows its samples is harmless to later names. */
static enum chunk_kind kind_of_damaged(const struct scan *scan, uint64_t size)
{
    const struct segment_index *index = &scan->segment->index;
    bool follows_samples = index->chunks.count > scan->whole_chunks &&
                           array_last(&index->chunks)->info.kind != CHUNK_CONTEXT;
    struct perf_event_header header = {0};

    /* Unless it reaches into the next round, which only an intact size rules out. */
    if (follows_samples && pread_all(scan->segment->fd, &header, sizeof(header), scan->offset) < 0)
        return CHUNK_CONTEXT;
    return follows_samples && header.size == size ? CHUNK_SAMPLES : CHUNK_CONTEXT;
}

static int skip_damage(struct scan *scan)
{
    struct chunk_info placeholder = {.cpu = CPU_ANY};
    uint64_t end;
    int r = find_header(scan, &end);

    if (r < 0)
        return r;
    if (end - scan->offset > sizeof(finished_round)) {
        r = scan_peek(scan, end - sizeof(finished_round), sizeof(finished_round));
        if (r < 0)
            return r;
        end -= at_round_end(scan) ? sizeof(finished_round) : 0;
    }
    placeholder.kind = (uint8_t)kind_of_damaged(scan, end - scan->offset);
    add_chunk(scan, &placeholder, end - scan->offset);
    return 0;
}

/* 1 to go on, 0 at the end. */
static int scan_step(struct scan *scan)
{
    struct segment *segment = scan->segment;
    struct chunk chunk;
    int r = scan_peek(scan, scan->offset, CHUNK_HEADER_SIZE);

    if (r < 0)
        return r;
    if (at_round_end(scan) || at_promised_round_end(scan)) {
        scan->offset += sizeof(finished_round);
        scan->round++;
        scan->whole_chunks = segment->index.chunks.count;
        segment->data_end = scan->offset;
    } else if (scan->bytes.size == CHUNK_HEADER_SIZE &&
               chunk_parse_header(scan->bytes.data, &chunk)) {
        if (chunk.size > segment->file_size - scan->offset)
            return 0;
        add_chunk(scan, &chunk.info, chunk.size);
    } else if (scan->offset < scan->synced_end) {
        r = skip_damage(scan);
    } else {
        return 0;
    }
    return r < 0 ? r : 1;
}

/* A placeholder lies in time between the round before its own and the round after. */
static void date_placeholders(struct segment *segment, const struct span *span)
{
    struct segment_chunk *chunks = segment->index.chunks.items;
    size_t count = segment->index.chunks.count;
    uint64_t bound = span->start_ns, extreme = bound;

    for (size_t i = 0; i < count; i++) {
        bound = i && chunks[i].round != chunks[i - 1].round ? extreme : bound;
        if (is_placeholder(&chunks[i]))
            chunks[i].info.first_ns = bound;
        else
            extreme = MAX(extreme, chunks[i].info.last_ns);
    }
    bound = extreme = span->end_ns;
    for (size_t i = count; i-- > 0;) {
        bound = i + 1 < count && chunks[i].round != chunks[i + 1].round ? extreme : bound;
        if (is_placeholder(&chunks[i]))
            chunks[i].info.last_ns = MAX(bound, chunks[i].info.first_ns);
        else if (chunks[i].info.kind == CHUNK_SAMPLES)
            extreme = MIN(extreme, chunks[i].info.first_ns);
    }
}

static void summarize_scan(struct segment *segment, const struct segment_progress *progress)
{
    const struct description *description = &segment->description;
    struct span span = {description->boot, description->anchor, description->start_ns,
                        description->start_ns};
    /* After a power cut the progress block may tell of a round that never reached the disk. */
    bool is_reached = progress_is_sound(progress) && progress->data_end <= segment->data_end;
    enum segment_end end = is_reached ? (uint8_t)progress->end : SEGMENT_UNFINISHED;

    if (is_reached)
        span.end_ns = MAX(span.end_ns, progress->end_ns);
    array_for_each (chunk, &segment->index.chunks)
        if (chunk->info.samples && chunk->info.last_ns < UINT64_MAX)
            span.end_ns = MAX(span.end_ns, chunk->info.last_ns + 1);
    date_placeholders(segment, &span);
    array_push(&segment->index.spans, span);
    segment->summary = segment_index_summarize(&segment->index, description, end);
}

static int rebuild_index(struct segment *segment, const struct segment_progress *progress)
{
    struct scan scan = {
        .segment = segment,
        .offset = segment->data_start + segment->description.preamble.size,
        .synced_end = segment->file_size,
    };
    int r;

    if (progress_is_sound(progress)) {
        scan.promised_end = progress->data_end;
        scan.synced_end = MIN(scan.synced_end, progress->data_end);
    }
    segment->data_end = scan.offset;
    do
        r = scan_step(&scan);
    while (r > 0);
    buffer_done(&scan.bytes);
    if (r < 0)
        return r;
    segment->index.chunks.count = scan.whole_chunks;
    /* A live file's progress block may be newer than the size that we saw. */
    if (!segment->is_live && scan.promised_end > segment->data_end)
        segment->missing_bytes = scan.promised_end - segment->data_end;
    summarize_scan(segment, progress);
    return 0;
}

/* The daemon holds a write lock on what it writes, and the kernel drops that if it dies. */
static bool has_writer(int fd)
{
    struct flock lock = {.l_type = F_RDLCK};

    return fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

static bool packed_chunks_are_sound(const struct segment_index *index)
{
    uint32_t round = 0;

    array_for_each (chunk, &index->chunks) {
        if (chunk->is_bare || chunk->round < round || chunk->info.raw_size == 0 ||
            chunk->info.raw_size > CHUNK_RAW_MAX || chunk->info.first_ns > chunk->info.last_ns ||
            chunk->info.kind < CHUNK_CONTEXT || chunk->info.kind > CHUNK_GAP)
            return false;
        round = chunk->round;
    }
    return true;
}

static int load_archive(struct segment *segment, const struct archive_header *header)
{
    _cleanup_(buffer_done) struct buffer bytes = {0}, tables = {0};
    struct segment_index *index = &segment->index;
    struct segment_head head;
    struct cursor in;
    int r =
        archive_open(segment->fd, segment->file_size, header, &bytes, &tables, &segment->archive);

    if (r < 0)
        return r;
    in = cursor_over(bytes.data, bytes.size);
    cursor_copy(&in, &head, sizeof(head));
    r = opening_is_plausible(&head.opening, bytes.size) ? head_parse(segment, &bytes, &head.opening)
                                                        : damaged_head();
    if (r < 0)
        return r;
    in = cursor_over(tables.data, tables.size);
    take_table(&in, &index->chunks, header->n_chunks);
    take_table(&in, &index->spans, header->n_spans);
    take_table(&in, &index->gaps.list, header->n_gaps);
    take_table(&in, &index->ids.list, header->n_ids);
    if (!packed_chunks_are_sound(index) || !lists_are_sound(index))
        return fail(-EBADMSG, "its index is malformed");
    segment->has_footer = true;
    segment->summary = header->summary;
    return 0;
}

static int load(struct segment *segment)
{
    struct archive_header header;
    struct segment_footer footer;
    struct segment_head head;
    struct stat status;
    int r;

    segment->file_size = fstat(segment->fd, &status) == 0 ? (uint64_t)status.st_size : 0;
    r = archive_read_header(segment->fd, segment->file_size, &header);
    if (r != 0)
        return r < 0 ? r : load_archive(segment, &header);
    segment->is_live = has_writer(segment->fd);
    r = head_read(segment, &head);
    if (r < 0)
        return r;
    if (!footer_read(segment->fd, segment->file_size, &footer) || !index_read(segment, &footer))
        return rebuild_index(segment, &head.progress);
    segment->has_footer = true;
    segment->data_end = footer.data_end;
    segment->summary = footer.summary;
    segment->summary.host_key = host_key(&segment->description);
    return 0;
}

int segment_open_fd(int fd, const char *name, struct segment **ret)
{
    _cleanup_(segment_freep) struct segment *segment = xnew(struct segment);
    int r;

    segment->path = xstrdup(name);
    segment->fd = -1;
    r = pipe_form_restore(fd, &segment->fd);
    if (r < 0)
        return fail_context(r, "%s", name);
    if (r == 0)
        segment->fd = fcntl(fd, F_DUPFD_CLOEXEC, 3);
    if (segment->fd < 0)
        return fail_errno("cannot open %s", name);
    r = load(segment);
    if (r < 0)
        return fail_context(r, "%s", name);
    *ret = take_ptr(&segment);
    return 0;
}

/* Without O_NONBLOCK, a FIFO with a segment's name would hang us. */
static int open_file(const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);

    return fd < 0 ? fail_errno("cannot open %s", path) : fd;
}

int segment_open(const char *path, struct segment **ret)
{
    _cleanup_close_ int fd = open_file(path);

    return fd < 0 ? fd : segment_open_fd(fd, path, ret);
}

/* For a footer whose key is of the raw machine id, and so differs from that of newer files. */
static uint64_t read_host_key(int fd)
{
    struct segment segment = {.fd = fd};
    struct segment_head head;
    uint64_t key = head_read(&segment, &head) >= 0 ? host_key(&segment.description) : 0;

    description_done(&segment.description);
    return key;
}

int segment_read_outline(const char *path, struct segment_outline *ret)
{
    _cleanup_(segment_freep) struct segment *segment = NULL;
    _cleanup_close_ int fd = open_file(path);
    struct archive_header header;
    struct segment_footer footer;
    struct stat status;
    int r;

    if (fd < 0)
        return fd;
    if (fstat(fd, &status) < 0)
        return fail_errno("cannot read %s", path);
    if (footer_read(fd, (uint64_t)status.st_size, &footer)) {
        if (!(footer.signature.flags & SEGMENT_ID_IS_SPECIFIC))
            footer.summary.host_key = read_host_key(fd);
        *ret = (struct segment_outline){footer.summary, (uint64_t)status.st_size, false, false, 0};
        return 0;
    }
    if (archive_read_header(fd, (uint64_t)status.st_size, &header) > 0) {
        *ret = (struct segment_outline){header.summary, (uint64_t)status.st_size, false, true,
                                        header.segment_size};
        return 0;
    }
    r = segment_open_fd(fd, path, &segment);
    if (r < 0)
        return r;
    *ret =
        (struct segment_outline){segment->summary, segment->file_size, segment->is_live, false, 0};
    return 0;
}

void segment_free(struct segment *segment)
{
    if (!segment)
        return;
    archive_close(segment->archive);
    close_fd(&segment->fd);
    free(segment->path);
    description_done(&segment->description);
    segment_index_done(&segment->index);
    free(segment);
}

/* Whatever the cause, the chunk is lost to the reader. */
static int damage(const struct segment *segment, const struct segment_chunk *chunk, const char *why)
{
    static const char *const kinds[] = {"unknown", "context", "sample", "gap", "opaque"};
    size_t kind =
        chunk->info.kind < ARRAY_SIZE(kinds) && !is_placeholder(chunk) ? chunk->info.kind : 0;

    return fail(-EBADMSG, "%s: the %s %s at offset %" PRIu64 " is damaged: %s", segment->path,
                kinds[kind], segment->archive ? "block" : "chunk", chunk->offset, why);
}

static int read_bytes(const struct segment *segment, const struct segment_chunk *chunk,
                      struct buffer *out)
{
    int r;

    if (is_placeholder(chunk))
        return damage(segment, chunk, "its header is unreadable");
    if (chunk->size > SEGMENT_PART_MAX)
        return damage(segment, chunk, "it is too large");
    r = pread_into(segment->fd, chunk->size, chunk->offset, out);
    return r < 0 ? damage(segment, chunk, error_text(r)) : 0;
}

int segment_read_chunk(const struct segment *segment, const struct segment_chunk *chunk,
                       struct buffer *storage, struct chunk *ret)
{
    int r = read_bytes(segment, chunk, storage);

    if (r < 0)
        return r;
    if (storage->size < CHUNK_HEADER_SIZE || !chunk_parse_header(storage->data, ret))
        return damage(segment, chunk, "its header is unreadable");
    if (ret->size != chunk->size || memcmp(&ret->info, &chunk->info, sizeof(ret->info)) != 0)
        return damage(segment, chunk, "its header differs from the index");
    return chunk_is_intact(ret) ? 0 : damage(segment, chunk, "its checksum is wrong");
}

int segment_read_block(const struct segment *segment, const struct segment_chunk *chunk,
                       struct block *block)
{
    int r = archive_read_block(segment->archive, chunk, block);

    return r < 0 ? damage(segment, chunk, error_text(r)) : 0;
}

uint64_t segment_unpacked_size(const struct segment *segment)
{
    if (!segment->archive)
        return segment->file_size;
    return MIN(archive_header(segment->archive)->segment_size,
               segment->file_size * PACKING_RATIO_MAX);
}

int segment_read_records(const struct segment *segment, const struct segment_chunk *chunk,
                         struct chunk_decoder *decoder, struct cursor *ret)
{
    struct buffer *input = &decoder->input;
    struct chunk compressed;
    int r;

    if (segment->archive) {
        r = archive_read_chunk(segment->archive, chunk, input);
        *ret = cursor_over(input->data, input->size);
        return r < 0 ? damage(segment, chunk, error_text(r)) : 0;
    }
    r = chunk->is_bare ? read_bytes(segment, chunk, input)
                       : segment_read_chunk(segment, chunk, input, &compressed);
    if (r < 0)
        return r;
    if (!chunk->is_bare) {
        r = chunk_decode(decoder, &compressed, ret);
        return r < 0 ? damage(segment, chunk, error_text(r)) : 0;
    }
    if (bare_checksum(input->data, input->size) != chunk->checksum)
        return damage(segment, chunk, "its checksum is wrong");
    *ret = cursor_over(input->data, input->size);
    return 0;
}

int segment_check_seal(const struct segment *segment)
{
    _cleanup_(buffer_done) struct buffer features = {0};
    struct segment_footer footer;
    struct segment_head head;
    int r;

    if (!segment->has_footer || !footer_read(segment->fd, segment->file_size, &footer))
        return fail(-EBADMSG, "the index is damaged or cut off");
    r = pread_all(segment->fd, &head, sizeof(head), 0);
    if (r >= 0)
        r = pread_into(segment->fd, MIN(footer.index_offset - footer.data_end, SEGMENT_PART_MAX),
                       footer.data_end, &features);
    if (r < 0)
        return r;
    if (seal_checksum(&head, features.data, features.size) != footer.seal_checksum)
        return fail(-EBADMSG, "the file header or a feature section is damaged");
    return 0;
}

void mapped_binaries_done(struct mapped_binaries *binaries)
{
    intern_done(&binaries->ids);
    intern_done(&binaries->entries);
    binaries->entry_bytes = 0;
}

struct build_id_entry {
    struct perf_event_header header;
    uint32_t pid;
    uint8_t id[BUILD_ID_MAX];
    uint32_t id_size;
    char name[BUILD_ID_NAME_MAX + 8];
};

static void add_entry(struct mapped_binaries *binaries, const struct parsed_mmap *map,
                      uint16_t misc)
{
    const char *name = text_after_prefix(map->path, KERNEL_NAME) ? KERNEL_NAME : map->path;
    size_t length = strlen(name);
    size_t size = ALIGN_UP(offsetof(struct build_id_entry, name) + length + 1, 8);
    uint32_t known = intern_count(&binaries->entries);
    struct build_id_entry entry;

    if (length >= BUILD_ID_NAME_MAX)
        return;
    memset(&entry, 0, size);
    entry.header.misc = (misc & PERF_RECORD_MISC_CPUMODE_MASK) | WIRE_BUILD_ID_HAS_SIZE;
    entry.header.size = (uint16_t)size;
    entry.pid = PID_NONE;
    entry.id_size = map->id.size;
    memcpy(entry.id, map->id.bytes, BUILD_ID_MAX);
    memcpy(entry.name, name, length + 1);
    if (intern_add(&binaries->entries, &entry, size) == known)
        binaries->entry_bytes += size;
}

void mapped_binaries_add(struct mapped_binaries *binaries, struct cursor records)
{
    struct raw_record record;
    struct parsed_mmap map;

    while (raw_record_next(&records, &record) > 0) {
        if (!raw_record_map(&record, &map) || !map.id.size)
            continue;
        intern_add(&binaries->ids, &map.id, sizeof(map.id));
        if (!map.id.is_content_key)
            add_entry(binaries, &map, record.misc);
    }
}

void mapped_binaries_append_feature(const struct mapped_binaries *binaries, struct buffer *body)
{
    for (uint32_t i = 0; i < intern_count(&binaries->entries); i++)
        buffer_append(body, intern_data(&binaries->entries, i), intern_size(&binaries->entries, i));
}

void segment_collect_binaries(const struct segment *segment, struct mapped_binaries *binaries)
{
    _cleanup_(chunk_decoder_done) struct chunk_decoder decoder = {0};
    const struct buffer *preamble = &segment->description.preamble;
    struct cursor records;

    mapped_binaries_add(binaries, cursor_over(preamble->data, preamble->size));
    array_for_each (chunk, &segment->index.chunks)
        if (chunk->info.kind == CHUNK_CONTEXT &&
            segment_read_records(segment, chunk, &decoder, &records) >= 0)
            mapped_binaries_add(binaries, records);
}

void build_ids_add_mapped(struct build_ids *ids, const struct mapped_binaries *binaries)
{
    for (uint32_t i = 0; i < intern_count(&binaries->ids); i++)
        array_push(&ids->list, *(const struct build_id *)intern_data(&binaries->ids, i));
}

void segment_list_ids(const struct segment *segment, struct build_ids *ret)
{
    _cleanup_(mapped_binaries_done) struct mapped_binaries binaries = {0};

    *ret = (struct build_ids){0};
    array_for_each (id, &segment->index.ids.list)
        array_push(&ret->list, *id);
    if (segment->has_footer)
        return;
    segment_collect_binaries(segment, &binaries);
    build_ids_add_mapped(ret, &binaries);
}

const struct span *segment_span_at(const struct segment *segment, uint64_t time_ns)
{
    const struct span *spans = segment->index.spans.items;
    size_t low = 0, high = segment->index.spans.count;

    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;

        *(spans[middle].start_ns <= time_ns ? &low : &high) = middle;
    }
    return &spans[low];
}

/* A snapshot copies a gap chunk whole, although its window may hold only a part. */
static struct gap gap_of(const struct segment *segment, const struct chunk_info *info,
                         enum gap_cause cause, uint64_t lost)
{
    uint64_t middle = info->first_ns + (info->last_ns - info->first_ns) / 2;
    struct gap gap = {*segment_span_at(segment, middle), cause, info->cpu, lost};
    const struct span *whole = &segment->summary.span;

    gap.span.start_ns = CLAMP(info->first_ns, whole->start_ns, whole->end_ns);
    gap.span.end_ns = CLAMP(info->last_ns, whole->start_ns, whole->end_ns);
    return gap;
}

struct gap segment_damage_gap(const struct segment *segment, const struct segment_chunk *chunk)
{
    struct chunk_info info = chunk->info;

    /* Context serves the rest of its round. */
    array_for_each (other, &segment->index.chunks)
        if (info.kind == CHUNK_CONTEXT && other->round == chunk->round)
            info.last_ns = MAX(info.last_ns, other->info.last_ns);
    /* So that a window that holds only the last sample meets the gap. */
    info.last_ns += info.last_ns < UINT64_MAX;
    return gap_of(segment, &info, GAP_DAMAGED, info.samples + info.lost);
}

void segment_add_gaps(const struct segment *segment, const struct window *window, struct gaps *gaps)
{
    array_for_each (gap, &segment->index.gaps.list)
        gaps_add(gaps, gap, window);
    array_for_each (chunk, &segment->index.chunks) {
        struct gap gap;

        if (is_placeholder(chunk))
            gap = segment_damage_gap(segment, chunk);
        else if (chunk->info.kind == CHUNK_GAP)
            gap = gap_of(segment, &chunk->info, chunk->info.cause, chunk->info.lost);
        else
            continue;
        gaps_add(gaps, &gap, window);
    }
}

struct instant segment_summary_start(const struct segment_summary *summary)
{
    return instant_in_span(&summary->span, summary->span.start_ns);
}

struct instant segment_summary_end(const struct segment_summary *summary)
{
    struct span last = {.boot = summary->span.boot, .anchor = summary->end_anchor};

    return instant_in_span(&last, summary->span.end_ns);
}
