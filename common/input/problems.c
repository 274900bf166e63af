#include "input/problems.h"

#include "base/alloc.h"
#include "base/error.h"
#include "base/log.h"
#include "base/text.h"

void problems_keep_first(struct problems *problems, uint32_t count)
{
    for (size_t i = count; i < PROBLEMS_SHOWN_MAX; i++)
        free(take_ptr(&problems->texts[i]));
    problems->count = count;
}

void problems_done(struct problems *problems)
{
    problems_keep_first(problems, 0);
}

static void add(struct problems *problems, const char *name, const char *why, bool is_damage)
{
    _cleanup_free_ char *text = NULL;
    const char *rest;
    SCOPED_LOCK(&problems->lock);

    problems->damaged += is_damage;
    if (problems->count >= PROBLEMS_SHOWN_MAX) {
        problems->count += is_damage;
        return;
    }
    /* The store's messages begin with the file's name already. */
    rest = text_after_prefix(why, name);
    text = rest && *rest == ':' ? xstrdup(why) : xasprintf("%s: %s", name, why);
    for (size_t i = 0; i < problems->count; i++)
        if (streq(problems->texts[i], text))
            return;
    problems->texts[problems->count++] = take_ptr(&text);
}

void problems_add_damage(struct problems *problems, const char *name, const char *why)
{
    add(problems, name, why, true);
}

void problems_add_limit(struct problems *problems, const char *name, const char *what)
{
    add(problems, name, what, false);
}

int problems_fail(const struct problems *problems)
{
    return problems->count ? fail(-EBADMSG, "no sample can be read: %s", problems->texts[0]) : 0;
}

void problems_warn(struct problems *problems)
{
    for (size_t i = 0; i < MIN(problems->count, PROBLEMS_SHOWN_MAX); i++)
        log_warning("%s", problems->texts[i]);
    if (problems->count > PROBLEMS_SHOWN_MAX)
        log_warning("%u more damaged parts are left out", problems->count - PROBLEMS_SHOWN_MAX);
    problems_done(problems);
}
