#include "views/table.h"

#include "base/intern.h"
#include "base/text.h"

#include <xxhash.h>

#define COLUMN_GAP 2
#define WIDEST_CELL 160    /* also in a pipe: one huge name must not push the other rows apart */
#define USEFUL_CELL 28     /* columns are dropped before names get shorter than this */
#define NARROWEST_CELL 12  /* below this, lines wrap */
#define HASH_SUFFIX_SIZE 7 /* "#1a2b3c" */

void table_done(struct table *table)
{
    array_for_each (cell, &table->cells)
        free(cell->text);
    array_free(&table->cells);
    array_free(&table->columns);
}

void table_add_column(struct table *table, const char *title, enum column_kind kind,
                      unsigned drop_order)
{
    array_push(&table->columns, (struct table_column){title, kind, drop_order, 0});
}

void table_add_cell(struct table *table, enum style style, const char *text)
{
    array_push(&table->cells, (struct table_cell){text_printable(text), style});
}

static bool can_shrink(const struct table_column *column)
{
    return column->kind == COLUMN_NAME || column->kind == COLUMN_NOTE;
}

static void measure_columns(struct table *table)
{
    for (size_t i = 0; i < table->columns.count; i++) {
        struct table_column *column = &table->columns.items[i];

        column->width = strlen(column->title);
        for (size_t at = i; at < table->cells.count; at += table->columns.count) {
            size_t width = terminal_text_width(table->cells.items[at].text);

            column->width = MAX(column->width, MIN(width, WIDEST_CELL));
        }
    }
}

/* The width of a line if no shrinkable column is wider than LIMIT. */
static size_t line_width(const struct table *table, size_t limit)
{
    size_t width = 0;

    array_for_each (column, &table->columns)
        if (column->width)
            width += COLUMN_GAP + (can_shrink(column) ? MIN(column->width, limit) : column->width);
    return width - MIN(width, COLUMN_GAP);
}

static bool drop_a_column(struct table *table)
{
    struct table_column *chosen = NULL;

    array_for_each (column, &table->columns)
        if (column->width && column->drop_order > (chosen ? chosen->drop_order : 0))
            chosen = column;
    if (chosen)
        chosen->width = 0;
    return chosen != NULL;
}

static void fit_columns(struct table *table, size_t width)
{
    size_t limit = WIDEST_CELL;

    while (line_width(table, USEFUL_CELL) > width && drop_a_column(table))
        continue;
    while (line_width(table, limit) > width && limit > NARROWEST_CELL)
        limit--;
    array_for_each (column, &table->columns)
        if (can_shrink(column))
            column->width = MIN(column->width, limit);
}

static char *shorten_with_hash(const char *text, size_t width)
{
    _cleanup_free_ char *shortened = terminal_shorten(text, width - MIN(width, HASH_SUFFIX_SIZE));

    return xasprintf("%s#%06x", shortened, XXH32(text, strlen(text), 0) & 0xffffff);
}

static void shorten_column(struct table *table, size_t index)
{
    const struct table_column *column = &table->columns.items[index];
    size_t stride = table->columns.count, rows = table->cells.count / stride;
    _cleanup_free_ uint32_t *form_of_row = xcalloc(rows, sizeof(*form_of_row));
    _cleanup_free_ size_t *uses = xcalloc(rows, sizeof(*uses));
    _cleanup_(intern_done) struct intern forms = {0};

    for (size_t row = 0; row < rows; row++) {
        const char *text = table->cells.items[row * stride + index].text;
        _cleanup_free_ char *form = column->kind == COLUMN_NAME
                                        ? terminal_shorten(text, column->width)
                                        : terminal_cut(text, column->width);

        form_of_row[row] = intern_add_text(&forms, form);
        uses[form_of_row[row]]++;
    }
    for (size_t row = 0; row < rows; row++) {
        struct table_cell *cell = &table->cells.items[row * stride + index];
        const char *form = intern_data(&forms, form_of_row[row]);
        _cleanup_free_ char *whole = cell->text;

        if (column->kind == COLUMN_NAME && uses[form_of_row[row]] > 1 && !streq(form, whole))
            cell->text = shorten_with_hash(whole, column->width);
        else
            cell->text = xstrdup(form);
    }
}

/* CELLS is NULL for the titles. Padding waits for the next text, so no line ends in spaces. */
static void print_row(const struct table *table, const struct table_cell *cells,
                      const struct terminal *terminal)
{
    size_t padding = 0;

    for (size_t i = 0; i < table->columns.count; i++) {
        const struct table_column *column = &table->columns.items[i];
        const char *text = cells ? cells[i].text : column->title;
        size_t width = terminal_text_width(text), spare = column->width - MIN(width, column->width);

        if (!column->width)
            continue;
        if (column->kind == COLUMN_NUMBER)
            padding += spare;
        if (*text) {
            fprintf(terminal->out, "%*s", (int)padding, "");
            terminal_write(terminal, cells ? cells[i].style : STYLE_HEADING, text);
            padding = 0;
        }
        padding += COLUMN_GAP + (column->kind == COLUMN_NUMBER ? 0 : spare);
    }
    fputc('\n', terminal->out);
}

void table_print(struct table *table, const struct terminal *terminal)
{
    measure_columns(table);
    if (terminal->width)
        fit_columns(table, terminal->width);
    for (size_t i = 0; i < table->columns.count; i++)
        if (table->columns.items[i].width && can_shrink(&table->columns.items[i]))
            shorten_column(table, i);

    print_row(table, NULL, terminal);
    for (size_t at = 0; at < table->cells.count; at += table->columns.count)
        print_row(table, &table->cells.items[at], terminal);
}
