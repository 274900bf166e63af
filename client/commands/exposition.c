#include "commands/exposition.h"

#include "base/text.h"

void exposition_done(struct exposition *out)
{
    buffer_done(&out->text);
}

static void append_label_value(struct buffer *out, const char *value)
{
    _cleanup_(buffer_done) struct buffer valid = {0};

    text_append_utf8(&valid, value);
    for (const char *at = buffer_text(&valid); *at; at++) {
        uint8_t byte = (uint8_t)*at;

        if (byte == '\n')
            buffer_append_text(out, "\\n");
        else if (byte == '\\' || byte == '"')
            buffer_printf(out, "\\%c", byte);
        else if (byte < ' ' || byte == 0x7f) /* the format allows them, but a terminal obeys them */
            buffer_printf(out, "\\\\x%02x", byte);
        else
            buffer_u8(out, byte);
    }
}

void exposition_add(struct exposition *out, const struct metric *metric, const char *const *labels,
                    double value)
{
    if (metric != out->last)
        buffer_printf(&out->text, "# HELP %s %s\n# TYPE %s %s\n", metric->name, metric->help,
                      metric->name, text_has_suffix(metric->name, "_total") ? "counter" : "gauge");
    out->last = metric;
    buffer_append_text(&out->text, metric->name);
    for (size_t i = 0; labels && labels[i]; i += 2) {
        buffer_printf(&out->text, "%c%s=\"", i ? ',' : '{', labels[i]);
        append_label_value(&out->text, labels[i + 1]);
        buffer_append_text(&out->text, labels[i + 2] ? "\"" : "\"}");
    }
    buffer_printf(&out->text, " %.16g\n", value);
}
