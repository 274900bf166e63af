#include "perfdata/walker.h"

#include "base/error.h"
#include "base/file.h"

#include <inttypes.h>

/* Holds the largest record, and stays in the CPU's cache. */
#define WINDOW_BYTES (256 * KiB)

void walker_start(struct walker *walker, int fd, uint64_t start, uint64_t end, bool swapped)
{
    *walker = (struct walker){
        .fd = fd,
        .swapped = swapped,
        .next = start,
        .end = end,
        .window = walker->window ? walker->window : xmalloc(WINDOW_BYTES),
    };
}

void walker_done(struct walker *walker)
{
    free(take_ptr(&walker->window));
}

static int move_window(struct walker *walker)
{
    int r;

    walker->window_offset = walker->offset;
    walker->window_size = (size_t)MIN(WINDOW_BYTES, walker->end - walker->offset);
    r = pread_all(walker->fd, walker->window, walker->window_size, walker->offset);
    return r < 0 ? fail_context(r, "cannot read on") : 0;
}

/* The first SIZE bytes of the current record. */
static inline int look_at(struct walker *walker, size_t size, struct cursor *ret)
{
    if (size > walker->end - walker->offset)
        return fail(-EBADMSG, "the data is cut short inside a record");
    if (walker->offset + size > walker->window_offset + walker->window_size) {
        int r = move_window(walker);

        if (r < 0)
            return r;
    }
    *ret = cursor_over(walker->window + (walker->offset - walker->window_offset), size);
    ret->swap = walker->swapped;
    return 0;
}

static uint64_t payload_size(uint32_t type, struct cursor record)
{
    cursor_take(&record, RECORD_HEAD_SIZE);
    if (type == RECORD_TRACING_DATA)
        return cursor_u32(&record);
    return type == RECORD_AUXTRACE ? cursor_u64(&record) : 0;
}

static int read_record(struct walker *walker, struct raw_record *ret)
{
    struct cursor bytes;
    int r = look_at(walker, RECORD_HEAD_SIZE, &bytes);

    if (r < 0)
        return r;
    ret->type = cursor_u32(&bytes);
    ret->misc = cursor_u16(&bytes);
    ret->size = cursor_u16(&bytes);
    if (ret->size < RECORD_HEAD_SIZE)
        return fail(-EBADMSG, "a record of type %u has an impossible size, %u", ret->type,
                    ret->size);
    r = look_at(walker, ret->size, &bytes);
    if (r < 0)
        return r;
    ret->data = bytes.at;
    walker->payload_size = ret->type >= RECORD_USER_FIRST ? payload_size(ret->type, bytes) : 0;
    if (walker->payload_size > walker->end - walker->offset - ret->size)
        return fail(-EBADMSG, "a record claims %" PRIu64 " bytes, more than the data has left",
                    walker->payload_size);
    return 1;
}

int walker_next(struct walker *walker, struct raw_record *ret)
{
    int r;

    if (walker->next >= walker->end)
        return 0;
    walker->offset = walker->next;
    r = read_record(walker, ret);
    walker->next = r < 0 ? walker->end : walker->offset + ret->size + walker->payload_size;
    return r;
}
