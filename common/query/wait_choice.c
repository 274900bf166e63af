#include "query/wait_choice.h"

#include "base/alloc.h"
#include "base/buffer.h"
#include "base/error.h"
#include "base/text.h"

static int add_kind(struct wait_choice *choice, const char *name)
{
    _cleanup_(buffer_done) struct buffer known = {0};
    struct suggestion suggestion = {.typed = name};

    if (strcasecmp(name, "all") == 0) {
        choice->kinds = WAIT_KINDS_ALL;
        return 0;
    }
    for (enum wait_kind kind = 0; kind < WAIT_KINDS; kind++) {
        if (strcasecmp(name, wait_kind_name(kind)) == 0) {
            choice->kinds |= 1U << kind;
            return 0;
        }
        suggestion_offer(&suggestion, wait_kind_name(kind));
        buffer_printf(&known, "%s, ", wait_kind_name(kind));
    }
    if (suggestion.nearest)
        return fail(-EUSAGE, "unknown kind of wait '%s'; did you mean '%s'?", name,
                    suggestion.nearest);
    return fail(-EUSAGE, "unknown kind of wait '%s'; use %sor all", name, buffer_text(&known));
}

int wait_choice_add_kinds(struct wait_choice *choice, const char *text)
{
    _cleanup_free_ char *copy = xstrdup(text);

    for (char *rest = copy; rest;) {
        int r = add_kind(choice, strsep(&rest, ","));

        if (r < 0)
            return r;
    }
    if (choice->time == TIME_CPU)
        choice->time = TIME_WAITS;
    return 0;
}

char *wait_choice_describe(const struct wait_choice *choice)
{
    const char *separator = choice->time == TIME_WALL ? " --wait-kind " : "--wait-kind ";
    struct buffer out = {0};

    if (choice->time == TIME_WALL)
        buffer_append_text(&out, "--wall");
    else if (choice->time == TIME_WAITS && !choice->kinds)
        buffer_append_text(&out, "--waits");
    if (choice->kinds == WAIT_KINDS_ALL) {
        buffer_printf(&out, "%sall", separator);
        return buffer_take_text(&out);
    }
    for (enum wait_kind kind = 0; kind < WAIT_KINDS; kind++) {
        if (choice->kinds & 1U << kind) {
            buffer_printf(&out, "%s%s", separator, wait_kind_name(kind));
            separator = ",";
        }
    }
    return buffer_take_text(&out);
}

bool wait_choice_allows(const struct wait_choice *choice, const struct wait *wait)
{
    return choice->kinds ? choice->kinds & 1U << wait->kind : !(wait->flags & WAIT_IDLE);
}
