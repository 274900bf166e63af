/* Growable bytes. All zeros is empty; set size to 0 to reuse the memory. Not thread-safe. */
#pragma once

#include "base/macros.h"

struct buffer {
    uint8_t *data;
    size_t size, capacity;
};

void buffer_done(struct buffer *buffer);

/* Room for EXTRA more bytes; returns where they would begin, and leaves the size alone. */
uint8_t *buffer_reserve(struct buffer *buffer, size_t extra);

void buffer_append(struct buffer *buffer, const void *data, size_t size);
void buffer_append_text(struct buffer *buffer, const char *text);
void buffer_append_zeros(struct buffer *buffer, size_t count);
void buffer_printf(struct buffer *buffer, const char *format, ...) _printf_(2, 3);

/* In the machine's byte order. */
void buffer_u8(struct buffer *buffer, uint8_t value);
void buffer_u32(struct buffer *buffer, uint32_t value);
void buffer_u64(struct buffer *buffer, uint64_t value);

/* The contents with a NUL after them, valid until the buffer changes. */
char *buffer_text(struct buffer *buffer);

/* As buffer_text, but the caller owns the result and the buffer is left empty. */
char *buffer_take_text(struct buffer *buffer);
