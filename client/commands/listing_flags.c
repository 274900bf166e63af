#include "commands/analysis.h"

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"

int flag_group_key(void *field, const char *value)
{
    return group_key_find(value, field);
}

static int set_sort(void *field, const char *value)
{
    if (!streq(value, "self") && !streq(value, "total"))
        return fail(-EUSAGE, "cannot sort by '%s'; use self or total, or group with --by", value);
    *(bool *)field = streq(value, "total");
    return 0;
}

static int set_limit(void *field, const char *value)
{
    uint64_t limit;
    int r = parse_number(value, 0, UINT32_MAX, &limit);

    if (r < 0)
        return r;
    *(size_t *)field = limit ? (size_t)limit : SIZE_MAX;
    return 0;
}

const struct flag listing_flags[] = {
    {"by", 0, "KEY", "what a row is (default: function)", flag_group_key,
     offsetof(struct listing, key)},
    {"sort", 0, "self|total", "the order of the rows (default: self)", set_sort,
     offsetof(struct listing, by_total)},
    {"limit", 'n', "N", "the most rows to show; 0 for all", set_limit,
     offsetof(struct listing, limit)},
    {0},
};

void listing_settle(struct listing *listing, size_t default_limit, struct selection *selection)
{
    if (!listing->key)
        listing->key = &group_by_function;
    if (!listing->limit)
        listing->limit = default_limit;
    selection->lines |= listing->key->needs_lines;
}
