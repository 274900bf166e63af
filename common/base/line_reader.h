/* Reads a text file of any size line by line, in fixed memory, also while it grows. One thread. */
#pragma once

#include "base/macros.h"

#define LINE_READER_LINE_MAX (16 * KiB)

/* Set the first three members, and zero the rest. */
struct line_reader {
    int fd;
    uint64_t offset; /* of the first line not yet given */
    uint64_t limit;  /* nothing is read from here on */
    size_t at, size;
    char text[LINE_READER_LINE_MAX];
};

/*
 * The next line without its newline, valid until the next call, or NULL when no whole line is left.
 * A line that is too long or holds a NUL is given as an empty one.
 */
char *line_reader_next(struct line_reader *reader);

/* Reads up to 16 hexadecimal digits, with or without "0x", and the blanks that must follow. */
bool line_take_hex(const char **text, uint64_t *ret);
