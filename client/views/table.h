/* Aligned columns that fit the terminal. Cells may hold any bytes, and stay text. One thread. */
#pragma once

#include "base/array.h"
#include "views/terminal.h"

enum column_kind {
    COLUMN_NUMBER, /* aligned right */
    COLUMN_TEXT,
    COLUMN_NAME, /* loses its middle to fit; names that would then look alike get a hash */
    COLUMN_NOTE, /* loses its end to fit */
};

struct table_column {
    const char *title;
    enum column_kind kind;
    unsigned drop_order; /* if not 0, a narrow terminal loses the column, the highest first */
    size_t width;
};

struct table_cell {
    char *text;
    enum style style;
};

/* All zeros is empty. Add the columns, then the cells row by row. */
struct table {
    ARRAY(struct table_column) columns;
    ARRAY(struct table_cell) cells;
};

void table_done(struct table *table);

/* TITLE is borrowed. */
void table_add_column(struct table *table, const char *title, enum column_kind kind,
                      unsigned drop_order);
void table_add_cell(struct table *table, enum style style, const char *text);

/* Shortens the cells in place. */
void table_print(struct table *table, const struct terminal *terminal);
