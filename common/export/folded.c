#include "export/folded.h"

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

static void write_line(const struct paths *paths, uint32_t path, uint64_t samples, FILE *out)
{
    const uint32_t *labels = intern_data(&paths->list, path);

    for (size_t i = 0; i < paths_depth(paths, path); i++) {
        if (i > 0)
            fputc(';', out);
        fputs(intern_data(&paths->labels, labels[i]), out);
    }
    fprintf(out, " %" PRIu64 "\n", samples);
}

void folded_write(const struct profile *profile, FILE *out)
{
    _cleanup_(paths_done) struct paths paths = {.labeller = label_frame};
    _cleanup_free_ uint32_t *path_of_row = paths_add_profile(&paths, profile);
    _cleanup_free_ uint32_t *order = paths_sort(&paths);
    _cleanup_free_ uint64_t *samples = xcalloc(intern_count(&paths.list), sizeof(*samples));

    for (size_t i = 0; i < profile->rows.count; i++)
        samples[path_of_row[i]] += profile->rows.items[i].samples;
    for (uint32_t i = 0; i < intern_count(&paths.list) && !ferror(out); i++)
        write_line(&paths, order[i], samples[order[i]], out);
}
