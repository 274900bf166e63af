#include "export/folded.h"

#include "base/clock.h"
#include "base/text.h"
#include "export/marks.h"
#include "export/paths.h"

#include <inttypes.h>

/* Readers take a number after a space, at the end of a name, for a second count. */
static void join_trailing_number(char *name)
{
    char *space = strrchr(name, ' ');

    if (space && space[1 + strspn(space + 1, "0123456789.")] == '\0')
        *space = '_';
}

/* The format has no escapes, so what would split a frame or a line has to change. */
static void label_frame(struct buffer *out, enum frame_kind kind, const char *name,
                        const char *binary)
{
    (void)binary;
    text_append_printable(out, name);
    if (kind == FRAME_KERNEL)
        buffer_append_text(out, MARK_KERNEL_SUFFIX);
    for (char *letter = buffer_text(out); *letter; letter++) {
        if (*letter == ';')
            *letter = ':';
        else if (*letter == ' ' && kind == FRAME_THREAD)
            *letter = '_';
    }
    join_trailing_number(buffer_text(out));
}

static void write_line(const struct paths *paths, uint32_t path, uint64_t count, FILE *out)
{
    const uint32_t *labels = intern_data(&paths->list, path);

    for (size_t i = 0; i < paths_depth(paths, path); i++) {
        if (i > 0)
            fputc(';', out);
        fputs(intern_data(&paths->labels, labels[i]), out);
    }
    fprintf(out, " %" PRIu64 "\n", count);
}

static enum path_root root_of(const struct profile *profile)
{
    if (profile->dimensions & PROFILE_BY_WAKER)
        return PATH_ROOT_WAKER;
    return profile->dimensions & PROFILE_BY_WAIT ? PATH_ROOT_WAIT : PATH_ROOT_THREAD;
}

void folded_write(const struct profile *profile, FILE *out)
{
    _cleanup_(paths_done) struct paths paths = {.labeller = label_frame, .root = root_of(profile)};
    _cleanup_free_ uint32_t *path_of_row = paths_add_profile(&paths, profile);
    _cleanup_free_ uint32_t *order = paths_sort(&paths);
    _cleanup_free_ uint64_t *sums = xcalloc(intern_count(&paths.list), sizeof(*sums));
    bool has_waits = profile->event->has_waits;

    array_for_each (row, &profile->rows)
        sums[path_of_row[row - profile->rows.items]] += has_waits ? row->period : row->samples;
    for (uint32_t i = 0; i < intern_count(&paths.list) && !ferror(out); i++) {
        uint64_t count = has_waits ? (sums[order[i]] + NS_PER_US / 2) / NS_PER_US : sums[order[i]];

        if (count > 0)
            write_line(&paths, order[i], count, out);
    }
}
