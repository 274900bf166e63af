#include "segment/machine_id.h"

#include "base/alloc.h"

#include <sha2.h>
#include <string.h>
#include <systemd/sd-id128.h>

/* docs/fleet.md gives it, and changing it would make every host a new one. */
#define APPLICATION_ID SD_ID128_MAKE(7c, 1e, 5b, 0a, 93, d4, 4f, 62, a8, e7, 3d, 59, c0, b6, 14, f2)

#define HMAC_INNER_PAD 0x36
#define HMAC_OUTER_PAD 0x5c

char *machine_id_current(void)
{
    sd_id128_t id;

    if (sd_id128_get_machine_app_specific(APPLICATION_ID, &id) < 0)
        return NULL;
    return xstrdup(sd_id128_to_string(id, (char[SD_ID128_STRING_MAX]){0}));
}

static void hash_with_key(sd_id128_t key, uint8_t pad, const uint8_t *message, size_t size,
                          uint8_t ret[SHA256_DIGEST_LENGTH])
{
    uint8_t block[SHA256_BLOCK_LENGTH];
    SHA2_CTX hash;

    memset(block, pad, sizeof(block));
    for (size_t i = 0; i < sizeof(key.bytes); i++)
        block[i] ^= key.bytes[i];
    SHA256Init(&hash);
    SHA256Update(&hash, block, sizeof(block));
    SHA256Update(&hash, message, size);
    SHA256Final(ret, &hash);
}

/* libsystemd does this for another machine's id only from version 255 on. */
char *machine_id_from_raw(const char *raw)
{
    uint8_t inner[SHA256_DIGEST_LENGTH], outer[SHA256_DIGEST_LENGTH];
    sd_id128_t id, application = APPLICATION_ID;

    if (strlen(raw) != MACHINE_ID_LENGTH || sd_id128_from_string(raw, &id) < 0)
        return NULL;
    hash_with_key(id, HMAC_INNER_PAD, application.bytes, sizeof(application.bytes), inner);
    hash_with_key(id, HMAC_OUTER_PAD, inner, sizeof(inner), outer);
    memcpy(id.bytes, outer, sizeof(id.bytes));
    /* The version and the variant of a random UUID. */
    id.bytes[6] = (uint8_t)((id.bytes[6] & 0x0f) | 0x40);
    id.bytes[8] = (uint8_t)((id.bytes[8] & 0x3f) | 0x80);
    return xstrdup(sd_id128_to_string(id, (char[SD_ID128_STRING_MAX]){0}));
}
