#include "base/line_reader.h"

#include <string.h>
#include <unistd.h>

/* Reads on from POSITION, after what is left in the buffer. */
static bool refill(struct line_reader *reader, uint64_t position)
{
    ssize_t got;

    reader->size -= reader->at;
    memmove(reader->text, reader->text + reader->at, reader->size);
    reader->at = 0;
    if (position >= reader->limit)
        return false;
    got = pread(reader->fd, reader->text + reader->size,
                (size_t)MIN(sizeof(reader->text) - reader->size, reader->limit - position),
                (off_t)position);
    reader->size += got > 0 ? (size_t)got : 0;
    return got > 0;
}

char *line_reader_next(struct line_reader *reader)
{
    uint64_t skipped = 0;
    char *line, *end;

    while (!(end = memchr(reader->text + reader->at, '\n', reader->size - reader->at))) {
        if (reader->size - reader->at == sizeof(reader->text)) {
            skipped += reader->size;
            reader->size = 0;
        }
        if (!refill(reader, reader->offset + skipped + (reader->size - reader->at))) {
            reader->size = 0;
            return NULL;
        }
    }
    line = reader->text + reader->at;
    *end = '\0';
    reader->at += (size_t)(end - line) + 1;
    reader->offset += skipped + (size_t)(end - line) + 1;
    return skipped || line + strlen(line) != end ? end : line;
}

static int hex_digit(char letter)
{
    if (letter >= '0' && letter <= '9')
        return letter - '0';
    letter |= 0x20;
    return letter >= 'a' && letter <= 'f' ? letter - 'a' + 10 : -1;
}

bool line_take_hex(const char **text, uint64_t *ret)
{
    const char *at = *text + (strncmp(*text, "0x", 2) == 0 ? 2 : 0);
    size_t digits = 0;

    *ret = 0;
    for (int digit; (digit = hex_digit(*at)) >= 0; at++, digits++)
        *ret = *ret << 4 | (uint64_t)digit;
    *text = at + strspn(at, " \t");
    return digits > 0 && digits <= 16 && *text > at;
}
