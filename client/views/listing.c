#include "views/listing.h"

#include "base/units.h"

void listing_add_columns(const struct listing *listing, struct table *table, const char *title)
{
    table_add_column(table, title, COLUMN_NAME, 0);
    if (listing->key->detail_title)
        table_add_column(table, listing->key->detail_title, COLUMN_NOTE, 1);
}

void listing_add_cells(const struct listing *listing, struct table *table,
                       const struct group *group)
{
    table_add_cell(table, group->kernel ? STYLE_KERNEL : STYLE_PLAIN, group->name);
    if (listing->key->detail_title)
        table_add_cell(table, STYLE_FAINT,
                       listing->key->detail_field ? group->detail : group->binary);
}

json_object *listing_add_json(const struct listing *listing, json_object *rows,
                              const struct group *group)
{
    json_object *row = json_append(rows, json_new_object());

    json_set_text(row, "name", group->name);
    json_set_text(row, "binary", group->binary);
    if (listing->key->of_frame)
        json_set_bool(row, "kernel", group->kernel);
    if (listing->key->detail_field)
        json_set_text(row, listing->key->detail_field, group->detail);
    return row;
}

void listing_print(const struct listing *listing, struct table *table, size_t count,
                   const struct terminal *terminal)
{
    _cleanup_free_ char *note = NULL;

    fputc('\n', terminal->out);
    if (count == 0) {
        fputs("No samples.\n", terminal->out);
        return;
    }
    table_print(table, terminal);
    if (count <= listing->limit)
        return;
    note = xasprintf("and %s more; --limit 0 shows all", format_count(count - listing->limit).text);
    terminal_write(terminal, STYLE_FAINT, note);
    fputc('\n', terminal->out);
}
