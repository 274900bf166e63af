#include "base/json.h"

#include "base/alloc.h"
#include "base/error.h"
#include "base/text.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>

DEFINE_CLEANUP(json_tokener *, json_tokener_free)

static json_object *checked(json_object *value)
{
    if (!value)
        out_of_memory();
    return value;
}

json_object *json_new_object(void)
{
    return checked(json_object_new_object());
}

json_object *json_new_array(void)
{
    return checked(json_object_new_array());
}

json_object *json_new_text(const char *text)
{
    _cleanup_(buffer_done) struct buffer valid = {0};

    if (!text)
        return NULL;
    text_append_utf8(&valid, text);
    return checked(json_object_new_string(buffer_text(&valid)));
}

json_object *json_set(json_object *object, const char *key, json_object *value)
{
    _cleanup_(buffer_done) struct buffer valid = {0};

    text_append_utf8(&valid, key);
    if (json_object_object_add(object, buffer_text(&valid), value) < 0)
        out_of_memory();
    return value;
}

json_object *json_append(json_object *array, json_object *value)
{
    if (json_object_array_add(array, value) < 0)
        out_of_memory();
    return value;
}

void json_set_text(json_object *object, const char *key, const char *text)
{
    json_set(object, key, json_new_text(text));
}

void json_set_int(json_object *object, const char *key, int64_t value)
{
    json_set(object, key, checked(json_object_new_int64(value)));
}

void json_set_uint(json_object *object, const char *key, uint64_t value)
{
    json_set(object, key, checked(json_object_new_uint64(value)));
}

void json_set_double(json_object *object, const char *key, double value)
{
    char digits[32];

    if (!isfinite(value))
        value = 0;
    /* json-c would print 0.1 as 0.10000000000000001. */
    text_format(digits, sizeof(digits), "%.15g", value);
    json_set(object, key, checked(json_object_new_double_s(value, digits)));
}

void json_set_bool(json_object *object, const char *key, bool value)
{
    json_set(object, key, checked(json_object_new_boolean(value)));
}

json_object *json_get(const json_object *object, const char *key, json_type type)
{
    json_object *value;

    if (!json_object_object_get_ex(object, key, &value) || !json_object_is_type(value, type))
        return NULL;
    return value;
}

const char *json_get_text(const json_object *object, const char *key)
{
    json_object *value = json_get(object, key, json_type_string);
    const char *text = json_object_get_string(value);

    /* A NUL inside would silently cut the text short. */
    return text && strlen(text) == (size_t)json_object_get_string_len(value) ? text : NULL;
}

int64_t json_get_int(const json_object *object, const char *key)
{
    return json_object_get_int64(json_get(object, key, json_type_int));
}

uint64_t json_get_uint(const json_object *object, const char *key)
{
    return json_object_get_uint64(json_get(object, key, json_type_int));
}

bool json_get_bool(const json_object *object, const char *key)
{
    return json_object_get_boolean(json_get(object, key, json_type_boolean));
}

size_t json_count(const json_object *array)
{
    return json_object_is_type(array, json_type_array) ? json_object_array_length(array) : 0;
}

static int parse_object(const char *text, size_t size, int max_depth, int flags, json_object **ret)
{
    _cleanup_(json_tokener_freep) json_tokener *tokener = json_tokener_new_ex(max_depth);
    _cleanup_json_ json_object *value = NULL;
    enum json_tokener_error error;

    if (!tokener)
        out_of_memory();
    json_tokener_set_flags(tokener, flags);
    value = json_tokener_parse_ex(tokener, text, (int)size);
    error = json_tokener_get_error(tokener);
    if (error != json_tokener_success && error != json_tokener_continue)
        return fail(-EBADMSG, "not JSON: %s", json_tokener_error_desc(error));
    if (!json_object_is_type(value, json_type_object) ||
        json_tokener_get_parse_end(tokener) != size)
        return fail(-EBADMSG, "not one whole JSON object");
    *ret = take_ptr(&value);
    return 0;
}

int json_parse_object(const char *text, size_t size, int max_depth, json_object **ret)
{
    _cleanup_json_ json_object *masked = NULL;
    _cleanup_free_ char *ascii = NULL;
    int r;

    if (size == 0 || size > INT_MAX || memchr(text, 0, size))
        return fail(-EBADMSG, "not JSON: empty, too large, or with a NUL inside");
    /* When strict, json-c 0.18 takes all bytes above 127 for control characters. So it checks the
     * syntax with letters in their place, and the encoding in a second pass. */
    for (size_t i = 0; i < size; i++)
        if (text[i] & 0x80) {
            ascii = ascii ?: xstrndup(text, size);
            ascii[i] = 'x';
        }
    r = parse_object(ascii ?: text, size, max_depth, JSON_TOKENER_STRICT, ascii ? &masked : ret);
    if (r < 0 || !ascii)
        return r;
    return parse_object(text, size, max_depth, JSON_TOKENER_VALIDATE_UTF8, ret);
}

const char *json_format(json_object *value)
{
    const char *text = json_object_to_json_string_ext(value, JSON_C_TO_STRING_PLAIN |
                                                                 JSON_C_TO_STRING_NOSLASHESCAPE);

    if (!text)
        out_of_memory();
    return text;
}

void json_print(json_object *value)
{
    (void)puts(json_format(value));
}
