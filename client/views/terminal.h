/* Where tables go, and what it can show. The stream is borrowed. Any thread. */
#pragma once

#include "base/buffer.h"

#include <stdio.h>

struct terminal {
    FILE *out;
    size_t width, height; /* 0: no limit */
    bool colour;
    bool unicode;
};

enum style {
    STYLE_PLAIN,
    STYLE_HEADING,
    STYLE_FAINT,
    STYLE_KERNEL,
    STYLE_BAR,
    STYLE_GREW,
    STYLE_SHRANK,
    STYLE_WARNING,
};

/* Asks the stream, and honours COLUMNS, NO_COLOR, TERM=dumb and the locale's character set. */
struct terminal terminal_describe(FILE *out);

/* TEXT must be printable already. */
void terminal_write(const struct terminal *terminal, enum style style, const char *text);

/* Columns that valid UTF-8 takes, whatever the locale. */
size_t terminal_text_width(const char *text);

/* TEXT, less as much of its middle as it takes to fit WIDTH. The caller frees the result. */
char *terminal_shorten(const char *text, size_t width);

/* The same, less its end. */
char *terminal_cut(const char *text, size_t width);

/* A bar of SHARE (0 to 1) times WIDTH columns. The caller frees it. */
char *terminal_bar(const struct terminal *terminal, double share, size_t width);

/* Appends a space, FLAG, and WORD, quoted for a shell if need be. Nothing if WORD is NULL. */
void terminal_append_word(struct buffer *out, const char *flag, const char *word);
