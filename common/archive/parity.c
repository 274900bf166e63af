/*
 *     stripes | their checksum | XOR of the even ones | of the odd ones | checksum of each | of all
 *
 * With two XORs, damage that crosses from one stripe into the next is mended too.
 */
#include "archive/parity.h"

#include <string.h>
#include <xxhash.h>

#define STRIPES_MAX 64
#define STRIPE_SIZE_MIN 64
#define XORS 2

struct stripes {
    size_t size; /* of all together */
    size_t length, count;
    size_t xors_at, checksums_at, whole_checksum_at;
};

static struct stripes stripes_of(size_t size)
{
    size_t length = MAX((size + STRIPES_MAX - 1) / STRIPES_MAX, STRIPE_SIZE_MIN);
    size_t count = (size + length - 1) / length, xors_at = size + sizeof(uint64_t);
    size_t checksums_at = xors_at + XORS * length;

    return (struct stripes){size,    length,       count,
                            xors_at, checksums_at, checksums_at + count * sizeof(uint32_t)};
}

uint64_t parity_stored_size(uint64_t size)
{
    return stripes_of(size).whole_checksum_at + sizeof(uint64_t);
}

static size_t length_of(const struct stripes *stripes, size_t number)
{
    return MIN(stripes->length, stripes->size - number * stripes->length);
}

static uint32_t checksum_of(const struct stripes *stripes, const uint8_t *stored, size_t number)
{
    return (uint32_t)XXH3_64bits(stored + number * stripes->length, length_of(stripes, number));
}

static void xor_into(uint8_t *restrict to, const uint8_t *restrict from, size_t size)
{
    for (size_t i = 0; i < size; i++)
        to[i] ^= from[i];
}

void parity_append(struct buffer *out, size_t start)
{
    struct stripes stripes = stripes_of(out->size - start);

    buffer_u64(out, XXH3_64bits(out->data + start, stripes.size));
    buffer_append_zeros(out, XORS * stripes.length);
    for (size_t i = 0; i < stripes.count; i++) {
        uint8_t *stored = out->data + start;

        xor_into(stored + stripes.xors_at + i % XORS * stripes.length, stored + i * stripes.length,
                 length_of(&stripes, i));
        buffer_u32(out, checksum_of(&stripes, stored, i));
    }
    buffer_u64(out, XXH3_64bits(out->data + start, out->size - start));
}

static bool is_sound(const struct stripes *stripes, const uint8_t *stored, size_t number)
{
    uint32_t checksum;

    memcpy(&checksum, stored + stripes->checksums_at + number * sizeof(checksum), sizeof(checksum));
    return checksum == checksum_of(stripes, stored, number);
}

static bool is_followed_by_checksum(const uint8_t *stored, size_t size)
{
    uint64_t checksum;

    memcpy(&checksum, stored + size, sizeof(checksum));
    return checksum == XXH3_64bits(stored, size);
}

/* True if the stripe is right afterwards. This uses up its XOR. */
static bool mend(const struct stripes *stripes, uint8_t *stored, size_t number)
{
    uint8_t *rebuilt = stored + stripes->xors_at + number % XORS * stripes->length;
    uint8_t *stripe = stored + number * stripes->length;
    size_t length = length_of(stripes, number);

    for (size_t i = number % XORS; i < stripes->count; i += XORS)
        if (i != number)
            xor_into(rebuilt, stored + i * stripes->length, length_of(stripes, i));
    memcpy(stripe, rebuilt, length);
    return is_sound(stripes, stored, number);
}

enum parity_verdict parity_check(uint8_t *stored, size_t size)
{
    struct stripes stripes = stripes_of(size);
    bool is_used[XORS] = {false};

    if (is_followed_by_checksum(stored, stripes.whole_checksum_at))
        return PARITY_SOUND;
    if (is_followed_by_checksum(stored, size))
        return PARITY_MENDED;
    for (size_t i = 0; i < stripes.count; i++) {
        if (is_sound(&stripes, stored, i))
            continue;
        if (is_used[i % XORS] || !mend(&stripes, stored, i))
            return PARITY_LOST;
        is_used[i % XORS] = true;
    }
    return PARITY_MENDED;
}
