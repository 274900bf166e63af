#include "segment/redact.h"

#include "base/file.h"

#define BLOCK_SIZE (256 * KiB)

static int copy_file(const struct segment *segment, int to_fd)
{
    _cleanup_(buffer_done) struct buffer block = {0};
    int r = 0;

    for (uint64_t offset = 0; r >= 0 && offset < segment->file_size; offset += BLOCK_SIZE) {
        r = pread_into(segment->fd, MIN(BLOCK_SIZE, segment->file_size - offset), offset, &block);
        if (r >= 0)
            r = write_all(to_fd, block.data, block.size);
    }
    return r;
}

/* BYTES are a sound head and preamble with the raw id. ID takes its place. */
static int head_replace_machine_id(struct buffer *bytes, const char *id)
{
    static const char key[] = "\"machine_id\":\"";
    uint8_t *end = bytes->data + bytes->size, *found = NULL;
    struct segment_head head;

    memcpy(&head, bytes->data, sizeof(head));
    /* Labels come first in the JSON, and one of them may have this name. */
    end -= head.opening.preamble_size;
    for (uint8_t *at = bytes->data; (at = memmem(at, (size_t)(end - at), key, strlen(key))); at++)
        found = at + strlen(key);
    if (!found || end - found < MACHINE_ID_LENGTH)
        return fail(-EBADMSG, "its head is damaged or cut short");
    memcpy(found, id, MACHINE_ID_LENGTH);
    head.opening.flags |= SEGMENT_ID_IS_SPECIFIC;
    opening_seal(&head, bytes);
    return 0;
}

static int redact_head(const struct segment *segment, int fd)
{
    _cleanup_(buffer_done) struct buffer head = {0};
    int r = pread_into(fd, segment->data_start + segment->description.preamble.size, 0, &head);

    if (r >= 0)
        r = head_replace_machine_id(&head, segment->description.machine_id);
    return r < 0 ? r : pwrite_all(fd, head.data, head.size, 0);
}

static int redact_footer(const struct segment *segment, int fd)
{
    struct segment_footer footer;

    if (!footer_read(fd, segment->file_size, &footer))
        return 0;
    footer.summary.host_key = segment->summary.host_key;
    footer_seal(&footer);
    return pwrite_all(fd, &footer, sizeof(footer), segment->file_size - sizeof(footer));
}

int segment_redact(const struct segment *segment, int *ret_fd)
{
    _cleanup_close_ int fd = -1;
    int r;

    if (!segment->has_raw_machine_id)
        return 0;
    r = scratch_file_open(&fd);
    if (r >= 0)
        r = copy_file(segment, fd);
    if (r >= 0)
        r = redact_head(segment, fd);
    if (r >= 0)
        r = redact_footer(segment, fd);
    if (r < 0)
        return fail_context(r, "cannot make a copy without the machine id (see TMPDIR)");
    *ret_fd = take_fd(&fd);
    return 1;
}
