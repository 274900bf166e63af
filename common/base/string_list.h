/* An array (see base/array.h) that owns its strings. All zeros is empty. Not thread-safe. */
#pragma once

#include "base/array.h"

struct string_list {
    char **items;
    size_t count, capacity;
};

/* Adds a copy of TEXT. To hand over an allocated string, use array_push(). */
void string_list_add(struct string_list *list, const char *text);

bool string_list_contains(const struct string_list *list, const char *text);

/* In the order of strcmp(). */
void string_list_sort(struct string_list *list);

/* Frees the strings, and leaves the list empty. */
void string_list_done(struct string_list *list);
