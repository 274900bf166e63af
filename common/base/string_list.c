#include "base/string_list.h"

#include "base/text.h"

void string_list_add(struct string_list *list, const char *text)
{
    array_push(list, xstrdup(text));
}

bool string_list_contains(const struct string_list *list, const char *text)
{
    array_for_each (item, list)
        if (streq(*item, text))
            return true;
    return false;
}

static int compare_strings(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void string_list_sort(struct string_list *list)
{
    array_sort(list, compare_strings);
}

void string_list_done(struct string_list *list)
{
    array_for_each (item, list)
        free(*item);
    array_free(list);
}
