/*
 * Checksums and parity for a run of bytes. One wrong byte in packed data would cost minutes of
 * samples, so about 3% more are stored, from which a damaged stretch is worked out again. Any
 * thread.
 */
#pragma once

#include "base/buffer.h"

/* What SIZE bytes take with their checksums and parity. */
uint64_t parity_stored_size(uint64_t size);

/* Protects the bytes of OUT from START on. */
void parity_append(struct buffer *out, size_t start);

enum parity_verdict {
    PARITY_SOUND,
    PARITY_MENDED, /* something was damaged, and the SIZE bytes are right all the same */
    PARITY_LOST,
};

/* STORED has parity_stored_size(SIZE) bytes, and is mended in place. */
enum parity_verdict parity_check(uint8_t *stored, size_t size);
