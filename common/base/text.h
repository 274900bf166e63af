/* Keeping outside text as text, and other work on strings. Any thread. */
#pragma once

#include "base/buffer.h"

#include <string.h>

#define streq(a, b) (strcmp(a, b) == 0)

/* What follows PREFIX in TEXT, or NULL. */
const char *text_after_prefix(const char *text, const char *prefix);
bool text_has_suffix(const char *text, const char *suffix);

/* Copies as much as fits, always with a NUL. */
void text_copy(char *out, size_t size, const char *text);

/* snprintf for when cutting the text short is acceptable; returns OUT. */
char *text_format(char *out, size_t size, const char *format, ...) _printf_(3, 4);

/* Reads two hexadecimal digits. */
bool text_hex_byte(const char *text, uint8_t *ret);

/* Appends valid UTF-8: each invalid byte becomes \xNN. For formats that escape the rest. */
void text_append_utf8(struct buffer *out, const char *text);

/* The same, and so do control characters and direction overrides. For terminals and logs. */
void text_append_printable(struct buffer *out, const char *text);

/* text_append_printable into a string that the caller frees. */
char *text_printable(const char *text);

/*
 * Appends TEXT, which begins at column AT, broken at spaces into lines of at most WIDTH bytes.
 * Further lines begin at INDENT. A word that is too long stays whole.
 */
void text_append_wrapped(struct buffer *out, const char *text, size_t at, size_t indent,
                         size_t width);

/* Finds the valid word nearest to a mistyped one: set `typed`, offer each word, read `nearest`. */
struct suggestion {
    const char *typed;
    const char *nearest; /* NULL while nothing is near */
    size_t distance;
};
void suggestion_offer(struct suggestion *suggestion, const char *word);
