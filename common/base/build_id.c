#include "base/build_id.h"

#include "base/cursor.h"
#include "base/text.h"

#include <elf.h>

struct build_id build_id_from(const void *bytes, size_t size)
{
    struct build_id id = {.size = (uint8_t)MIN(size, BUILD_ID_MAX)};

    if (size)
        memcpy(id.bytes, bytes, id.size);
    return id;
}

bool build_id_equal(const struct build_id *a, const struct build_id *b)
{
    return memcmp(a, b, sizeof(*a)) == 0;
}

struct short_text build_id_hex(const struct build_id *id)
{
    static const char digits[] = "0123456789abcdef";
    struct short_text out = {{0}};

    for (size_t i = 0; i < id->size && i < BUILD_ID_MAX; i++) {
        out.text[2 * i] = digits[id->bytes[i] >> 4];
        out.text[2 * i + 1] = digits[id->bytes[i] & 15];
    }
    return out;
}

bool build_id_from_hex(const char *text, struct build_id *ret)
{
    struct build_id id = {0};

    for (; *text; text += 2, id.size++)
        if (id.size == BUILD_ID_MAX || !text_hex_byte(text, &id.bytes[id.size]))
            return false;
    *ret = id;
    return id.size > 0;
}

bool build_id_from_notes(const void *notes, size_t size, struct build_id *ret)
{
    struct cursor cursor = cursor_over(notes, size);

    while (cursor.left) {
        uint64_t name_size = cursor_u32(&cursor);
        uint64_t value_size = cursor_u32(&cursor);
        uint32_t type = cursor_u32(&cursor);
        const void *name = cursor_take(&cursor, ALIGN_UP(name_size, 4));
        const void *value = cursor_take(&cursor, value_size);

        if (cursor.overrun || !name || !value)
            return false;
        if (type == NT_GNU_BUILD_ID && value_size && name_size == sizeof(ELF_NOTE_GNU) &&
            memcmp(name, ELF_NOTE_GNU, sizeof(ELF_NOTE_GNU)) == 0) {
            *ret = build_id_from(value, (size_t)value_size);
            return true;
        }
        cursor_take(&cursor, ALIGN_UP(value_size, 4) - value_size);
    }
    return false;
}
