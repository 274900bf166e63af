/*
 * json-c with its traps closed: output is valid UTF-8 with finite numbers, parsing is strict, and
 * getters do not coerce. A tree stays on one thread, and its root owns all that was added to it.
 */
#pragma once

#include "base/macros.h"

#include <json-c/json.h>

DEFINE_CLEANUP(json_object *, json_object_put)
#define _cleanup_json_ _cleanup_(json_object_putp)

json_object *json_new_object(void);
json_object *json_new_array(void);

/* Any bytes. NULL gives JSON's null. */
json_object *json_new_text(const char *text);

/* These take over VALUE, and return it, borrowed, for filling in. */
json_object *json_set(json_object *object, const char *key, json_object *value);
json_object *json_append(json_object *array, json_object *value);

void json_set_text(json_object *object, const char *key, const char *text);
void json_set_int(json_object *object, const char *key, int64_t value);
void json_set_uint(json_object *object, const char *key, uint64_t value);
void json_set_double(json_object *object, const char *key, double value);
void json_set_bool(json_object *object, const char *key, bool value);

/* Borrowed. NULL, 0 or false if OBJECT is no object, or the key is absent or of another type. */
json_object *json_get(const json_object *object, const char *key, json_type type);
const char *json_get_text(const json_object *object, const char *key);
int64_t json_get_int(const json_object *object, const char *key);
uint64_t json_get_uint(const json_object *object, const char *key);
bool json_get_bool(const json_object *object, const char *key);

/* 0 for anything but an array. */
size_t json_count(const json_object *array);

/* One object and nothing else, nested at most MAX_DEPTH deep; otherwise -EBADMSG. */
int json_parse_object(const char *text, size_t size, int max_depth, json_object **ret);

/* One line, valid until the tree changes. */
const char *json_format(json_object *value);

/* Writes that line to standard output. */
void json_print(json_object *value);
