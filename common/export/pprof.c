#include "export/pprof.h"

#include "base/clock.h"
#include "base/error.h"
#include "export/pprof_message.h"
#include "export/row_order.h"

#include <limits.h>
#include <zlib.h>

#define GZIP_WINDOW_BITS (MAX_WBITS + 16)

struct encoder {
    const struct profile *profile;
    struct pprof_options options;
    int64_t time_ns; /* of the next part */
    const uint32_t *order;
};

static const struct profile_row *row_at(const struct encoder *encoder, size_t index)
{
    return &encoder->profile->rows.items[encoder->order[index]];
}

/* The binary in which the busiest stack begins stands for the main program. */
static void choose_program(const struct encoder *encoder, struct pprof_message *message,
                           size_t first, size_t count)
{
    const struct profile *profile = encoder->profile;
    const struct profile_frame *best = NULL;
    uint64_t best_samples = 0;

    for (size_t i = first; i < first + count; i++) {
        const struct profile_row *row = row_at(encoder, i);
        const struct profile_stack *stack = &profile->stacks.items[row->stack];
        const struct profile_frame *root = &profile->frames.items[stack->frames[stack->depth - 1]];

        if (row->samples > best_samples && !profile->functions.items[root->function].kernel) {
            best = root;
            best_samples = row->samples;
        }
    }
    if (best)
        pprof_message_set_program(message, best->binary);
}

static void pack_rows(const struct encoder *encoder, size_t first, size_t count, struct buffer *out)
{
    _cleanup_(pprof_message_freep) struct pprof_message *message =
        pprof_message_new(encoder->profile, &encoder->options, encoder->time_ns);

    choose_program(encoder, message, first, count);
    for (size_t i = first; i < first + count; i++)
        pprof_message_add_row(message, row_at(encoder, i));
    out->size = 0;
    pprof_message_pack(message, out);
}

/* Packs as many of the COUNT rows from FIRST as the limits allow, and returns their number. */
static size_t pack_part(const struct encoder *encoder, size_t first, size_t count,
                        struct buffer *out)
{
    const struct pprof_options *options = &encoder->options;

    if (options->max_samples)
        count = MIN(count, options->max_samples);
    for (;;) {
        pack_rows(encoder, first, count, out);
        if (!options->max_bytes || out->size <= options->max_bytes || count <= 1)
            return count;
        /* Aim low: the tables shrink more slowly than the rows. */
        count = MAX(count * options->max_bytes / out->size * 3 / 4, 1);
    }
}

static int gzip(const struct buffer *in, struct buffer *out)
{
    z_stream stream = {.next_in = in->data, .avail_in = (uInt)in->size};
    int r;

    if (in->size > INT_MAX)
        return fail(-EFBIG, "the profile is too large for pprof's format; narrow the window");
    if (deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, GZIP_WINDOW_BITS, 8,
                     Z_DEFAULT_STRATEGY) != Z_OK)
        out_of_memory();
    out->size = 0;
    stream.avail_out = (uInt)deflateBound(&stream, in->size);
    stream.next_out = buffer_reserve(out, stream.avail_out);
    r = deflate(&stream, Z_FINISH);
    out->size = stream.total_out;
    deflateEnd(&stream);
    return r == Z_STREAM_END ? 0 : fail(-EIO, "cannot compress the profile: %s", zError(r));
}

int pprof_encode(const struct profile *profile, const struct pprof_options *options,
                 pprof_sink *sink, void *context)
{
    _cleanup_(buffer_done) struct buffer packed = {0};
    _cleanup_(buffer_done) struct buffer gzipped = {0};
    size_t total = options->rows ? options->row_count : profile->rows.count, done = 0;
    _cleanup_free_ uint32_t *order = rows_by_callers(profile, options->rows, total);
    struct encoder encoder = {profile, *options, options->time_ns, order};
    int r;

    if (!options->duration_ns) {
        encoder.time_ns = profile->coverage.start_ns;
        encoder.options.duration_ns = profile->coverage.recorded_ns;
    }
    do {
        done += pack_part(&encoder, done, total - done, &packed);
        encoder.time_ns += (int64_t)NS_PER_MS;
        r = options->uncompressed ? 0 : gzip(&packed, &gzipped);
        if (r >= 0)
            r = sink(context, options->uncompressed ? &packed : &gzipped);
    } while (r >= 0 && done < total);
    return MIN(r, 0);
}
