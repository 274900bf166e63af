#include "web/lines.h"

#include "base/text.h"
#include "views/figures.h"

struct line_sums {
    struct amount self, total;
    size_t last_row; /* + 1, so that a recursion counts once */
};

static struct line_sums *sums_by_frame(const struct profile *profile)
{
    struct line_sums *sums = xcalloc(profile->frames.count, sizeof(*sums));

    for (size_t i = 0; i < profile->rows.count; i++) {
        const struct profile_row *row = &profile->rows.items[i];
        const struct profile_stack *stack = &profile->stacks.items[row->stack];

        for (uint32_t at = 0; at < stack->depth; at++) {
            struct line_sums *line = &sums[stack->frames[at]];

            if (at == 0)
                amount_add(&line->self, row);
            if (line->last_row != i + 1)
                amount_add(&line->total, row);
            line->last_row = i + 1;
        }
    }
    return sums;
}

json_object *source_lines_json(const struct profile *profile)
{
    _cleanup_free_ struct line_sums *sums = NULL;
    enum measure measure = measure_of(profile);
    json_object *lines = json_new_array();

    for (size_t i = 0; i < profile->frames.count; i++) {
        const struct profile_frame *frame = &profile->frames.items[i];
        _cleanup_free_ char *name = NULL;
        _cleanup_free_ char *file = NULL;
        json_object *line;

        if (!frame->line)
            continue;
        name = text_printable(profile->functions.items[frame->function].name);
        sums = sums ?: sums_by_frame(profile);
        file = text_printable(frame->file);
        line = json_append(lines, json_new_object());
        json_set_text(line, "function", name);
        json_set_text(line, "file", file);
        json_set_uint(line, "line", frame->line);
        json_set_double(line, "self", measure_in(measure, &sums[i].self, profile));
        json_set_double(line, "total", measure_in(measure, &sums[i].total, profile));
    }
    return lines;
}
