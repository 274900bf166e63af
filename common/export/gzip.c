#include "export/gzip.h"

#include "base/alloc.h"
#include "base/error.h"

#include <isa-l/igzip_lib.h>

/* Level 3 saves a tenth of the bytes, in several times the time. */
#define LEVEL 2
#define STEP_BYTES (64 * KiB)

struct gzip {
    struct isal_zstream stream;
    uint8_t tables[ISAL_DEF_LVL2_DEFAULT];
};

struct gzip *gzip_new(void)
{
    struct gzip *gzip = xnew(struct gzip);

    isal_deflate_init(&gzip->stream);
    gzip->stream.gzip_flag = IGZIP_GZIP;
    gzip->stream.level = LEVEL;
    gzip->stream.level_buf = gzip->tables;
    gzip->stream.level_buf_size = sizeof(gzip->tables);
    return gzip;
}

void gzip_free(struct gzip *gzip)
{
    free(gzip);
}

static int run(struct isal_zstream *stream, struct buffer *out)
{
    do {
        int code;

        stream->next_out = buffer_reserve(out, STEP_BYTES);
        stream->avail_out = STEP_BYTES;
        code = isal_deflate(stream);
        if (code != COMP_OK)
            return fail(-EIO, "cannot compress it: ISA-L gives error %d", code);
        out->size += STEP_BYTES - stream->avail_out;
    } while (stream->end_of_stream ? stream->internal_state.state != ZSTATE_END
                                   : stream->avail_in > 0);
    return 0;
}

int gzip_add(struct gzip *gzip, const void *data, size_t size, struct buffer *out)
{
    int r = 0;

    for (size_t done = 0; done < size && r >= 0; done += GiB) {
        gzip->stream.next_in = (uint8_t *)data + done;
        gzip->stream.avail_in = (uint32_t)MIN(size - done, GiB);
        r = run(&gzip->stream, out);
    }
    return r;
}

int gzip_finish(struct gzip *gzip, struct buffer *out)
{
    gzip->stream.end_of_stream = 1;
    return run(&gzip->stream, out);
}
