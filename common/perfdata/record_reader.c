#include "perfdata/record_reader.h"

#include "base/error.h"
#include "base/file.h"

#include <inttypes.h>

/* Holds the largest record, and stays in the CPU's cache. */
#define WINDOW_BYTES (256 * KiB)

void record_reader_start(struct record_reader *reader, int fd, uint64_t start, uint64_t end,
                         bool swapped)
{
    *reader = (struct record_reader){
        .fd = fd,
        .swapped = swapped,
        .next = start,
        .end = end,
        .window = reader->window ? reader->window : xmalloc(WINDOW_BYTES),
    };
}

void record_reader_done(struct record_reader *reader)
{
    free(take_ptr(&reader->window));
}

static int move_window(struct record_reader *reader)
{
    int r;

    reader->window_offset = reader->offset;
    reader->window_size = (size_t)MIN(WINDOW_BYTES, reader->end - reader->offset);
    r = pread_all(reader->fd, reader->window, reader->window_size, reader->offset);
    return r < 0 ? fail_context(r, "cannot read on") : 0;
}

/* The first SIZE bytes of the current record. */
static inline int look_at(struct record_reader *reader, size_t size, struct cursor *ret)
{
    if (size > reader->end - reader->offset)
        return fail(-EBADMSG, "the data is cut short inside a record");
    if (reader->offset + size > reader->window_offset + reader->window_size) {
        int r = move_window(reader);

        if (r < 0)
            return r;
    }
    *ret = cursor_over(reader->window + (reader->offset - reader->window_offset), size);
    ret->swap = reader->swapped;
    return 0;
}

static uint64_t payload_size(uint32_t type, struct cursor record)
{
    cursor_take(&record, RECORD_HEAD_SIZE);
    if (type == RECORD_TRACING_DATA)
        return cursor_u32(&record);
    return type == RECORD_AUXTRACE ? cursor_u64(&record) : 0;
}

static int read_record(struct record_reader *reader, struct raw_record *ret)
{
    struct cursor bytes;
    int r = look_at(reader, RECORD_HEAD_SIZE, &bytes);

    if (r < 0)
        return r;
    ret->type = cursor_u32(&bytes);
    ret->misc = cursor_u16(&bytes);
    ret->size = cursor_u16(&bytes);
    if (ret->size < RECORD_HEAD_SIZE)
        return fail(-EBADMSG, "a record of type %u has an impossible size, %u", ret->type,
                    ret->size);
    r = look_at(reader, ret->size, &bytes);
    if (r < 0)
        return r;
    ret->data = bytes.at;
    reader->payload_size = ret->type >= RECORD_USER_FIRST ? payload_size(ret->type, bytes) : 0;
    if (reader->payload_size > reader->end - reader->offset - ret->size)
        return fail(-EBADMSG, "a record claims %" PRIu64 " bytes, more than the data has left",
                    reader->payload_size);
    return 1;
}

int record_reader_next(struct record_reader *reader, struct raw_record *ret)
{
    int r;

    if (reader->next >= reader->end)
        return 0;
    reader->offset = reader->next;
    r = read_record(reader, ret);
    reader->next = r < 0 ? reader->end : reader->offset + ret->size + reader->payload_size;
    return r;
}
