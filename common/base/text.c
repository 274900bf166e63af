#include "base/text.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define SUGGESTION_MAX_LENGTH 64

const char *text_after_prefix(const char *text, const char *prefix)
{
    size_t length = strlen(prefix);

    return strncmp(text, prefix, length) == 0 ? text + length : NULL;
}

bool text_has_suffix(const char *text, const char *suffix)
{
    size_t length = strlen(text), suffix_length = strlen(suffix);

    return length >= suffix_length && streq(text + length - suffix_length, suffix);
}

void text_copy(char *out, size_t size, const char *text)
{
    size_t length = strnlen(text, size - 1);

    memmove(out, text, length);
    out[length] = 0;
}

char *text_format(char *out, size_t size, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(out, size, format, arguments);
    va_end(arguments);
    return out;
}

bool text_hex_byte(const char *text, uint8_t *ret)
{
    if (!isxdigit((unsigned char)text[0]) || !isxdigit((unsigned char)text[1]))
        return false;
    *ret = (uint8_t)strtoul((char[]){text[0], text[1], 0}, NULL, 16);
    return true;
}

/* The length of the character at TEXT, or 0 if it is malformed, overlong or a surrogate. */
static size_t decode_utf8(const uint8_t *text, uint32_t *ret)
{
    static const uint32_t lowest[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    size_t length = text[0] >= 0xf0 ? 4 : text[0] >= 0xe0 ? 3 : 2;
    uint32_t code = text[0] & (0x7fU >> length);

    *ret = text[0];
    if (text[0] < 0x80)
        return 1;
    if (text[0] < 0xc0 || text[0] > 0xf4)
        return 0;
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3fU);
    }
    if (code < lowest[length] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff))
        return 0;
    *ret = code;
    return length;
}

static bool steers_display(uint32_t code)
{
    return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

static void append_escaped(struct buffer *out, const char *text, bool printable)
{
    const uint8_t *at = (const uint8_t *)text, *clean_from = at;

    while (*at) {
        uint32_t code;
        size_t length = decode_utf8(at, &code);

        if (length && !(printable && steers_display(code))) {
            at += length;
            continue;
        }
        buffer_append(out, clean_from, (size_t)(at - clean_from));
        buffer_printf(out, "\\x%02x", *at);
        clean_from = ++at;
    }
    buffer_append(out, clean_from, (size_t)(at - clean_from));
}

void text_append_utf8(struct buffer *out, const char *text)
{
    append_escaped(out, text, false);
}

void text_append_printable(struct buffer *out, const char *text)
{
    append_escaped(out, text, true);
}

char *text_printable(const char *text)
{
    struct buffer out = {0};

    text_append_printable(&out, text);
    return buffer_take_text(&out);
}

void text_append_wrapped(struct buffer *out, const char *text, size_t at, size_t indent,
                         size_t width)
{
    for (bool first = true; *text; first = false) {
        size_t spaces = strspn(text, " "), length = spaces + strcspn(text + spaces, " ");

        if (!first && at + length > width) {
            buffer_printf(out, "\n%*s", (int)indent, "");
            at = indent;
            text += spaces;
            length -= spaces;
        }
        buffer_append(out, text, length);
        at += length;
        text += length;
    }
}

static bool same_letter(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* Insertions, deletions, replacements and swaps of neighbours count one each. */
static size_t edit_distance(const char *a, const char *b)
{
    size_t a_length = strnlen(a, SUGGESTION_MAX_LENGTH),
           b_length = strnlen(b, SUGGESTION_MAX_LENGTH);
    uint8_t cost[SUGGESTION_MAX_LENGTH + 1][SUGGESTION_MAX_LENGTH + 1] = {{0}};

    for (size_t i = 0; i <= a_length; i++) {
        for (size_t j = 0; j <= b_length; j++) {
            int best = (int)(i + j);

            if (i && j) {
                best = MIN(cost[i - 1][j], cost[i][j - 1]) + 1;
                best = MIN(best, cost[i - 1][j - 1] + !same_letter(a[i - 1], b[j - 1]));
            }
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = (uint8_t)best;
        }
    }
    return cost[a_length][b_length];
}

void suggestion_offer(struct suggestion *suggestion, const char *word)
{
    size_t length = strlen(suggestion->typed);
    size_t distance = edit_distance(suggestion->typed, word);

    if (length >= 3 && text_after_prefix(word, suggestion->typed))
        distance = MIN(distance, 1);
    if (distance > 1 + length / 3 || distance >= length)
        return;
    if (!suggestion->nearest || distance < suggestion->distance) {
        suggestion->nearest = word;
        suggestion->distance = distance;
    }
}
