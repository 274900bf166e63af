#include "views/grouping.h"

#include "base/error.h"
#include "base/text.h"
#include "export/marks.h"

static struct group function_name_of(const struct profile *profile,
                                     const struct profile_frame *frame, struct buffer *text)
{
    const struct profile_function *function = &profile->functions.items[frame->function];

    (void)text;
    return (struct group){function->name, "", function->binary, function->kernel};
}

static struct group function_of(const struct profile *profile, const struct profile_frame *frame,
                                struct buffer *text)
{
    struct group group = function_name_of(profile, frame, text);

    group.detail = group.binary;
    return group;
}

static struct group binary_of(const struct profile *profile, const struct profile_frame *frame,
                              struct buffer *text)
{
    struct group group = function_name_of(profile, frame, text);

    group.name = group.binary;
    return group;
}

static struct group line_of(const struct profile *profile, const struct profile_frame *frame,
                            struct buffer *text)
{
    struct group group = function_name_of(profile, frame, text);

    if (frame->line)
        buffer_printf(text, "%s:%u", frame->file, frame->line);
    group.detail = group.name;
    group.name = frame->line ? buffer_text(text) : "[no line]";
    return group;
}

static struct group named(const char *name, const char *if_empty)
{
    return (struct group){.name = *name ? name : if_empty, .detail = "", .binary = ""};
}

static struct group numbered(int32_t number, struct buffer *text)
{
    if (number >= 0)
        buffer_printf(text, "%d", number);
    return named(buffer_text(text), MARK_UNKNOWN);
}

static struct group pid_of(const struct profile_context *context, struct buffer *text)
{
    struct group group = numbered(context->pid, text);

    group.detail = context->process;
    return group;
}

static struct group thread_of(const struct profile_context *context, struct buffer *text)
{
    buffer_printf(text, "%d:%s", context->tid, context->thread);
    return (struct group){.name = buffer_text(text), .detail = context->process, .binary = ""};
}

static struct group cpu_of(const struct profile_context *context, struct buffer *text)
{
    return numbered(context->cpu, text);
}

static struct group host_of(const struct profile_context *context, struct buffer *text)
{
    (void)text;
    return named(context->host ? context->host->name : "", MARK_UNKNOWN);
}

static struct group wait_of(const struct profile_context *context, struct buffer *text)
{
    (void)text;
    return named(context->wait, MARK_UNKNOWN);
}

static struct group waker_of(const struct profile_context *context, struct buffer *text)
{
    (void)text;
    return named(mark_waker(context), "");
}

static struct group waker_pid_of(const struct profile_context *context, struct buffer *text)
{
    struct group group;

    if (context->waker_pid < 0)
        return waker_of(context, text);
    group = numbered(context->waker_pid, text);
    group.detail = context->waker;
    return group;
}

const struct group_key group_by_wait = {"wait", "WAIT", .dimensions = PROFILE_BY_WAIT,
                                        .needs_waits = true, .of_context = wait_of};
const struct group_key group_by_waker = {"waker", "WAKER", .dimensions = PROFILE_BY_WAKER,
                                         .needs_waits = true, .of_context = waker_of};
const struct group_key group_by_waker_pid = {"waker-pid",
                                             "WAKER",
                                             "COMM",
                                             "comm",
                                             PROFILE_BY_WAKER | PROFILE_BY_WAKER_PID,
                                             .needs_waits = true,
                                             .of_context = waker_pid_of};

const struct group_key group_by_function = {
    .name = "function", .title = "FUNCTION", .detail_title = "BINARY", .of_frame = function_of};
const struct group_key group_by_function_name = {.name = "function",
                                                 .title = "FUNCTION",
                                                 .detail_title = "BINARY",
                                                 .of_frame = function_name_of};

#define TEXT_KEY(name_, title_, dimensions_, member, if_empty_)                          \
    {                                                                                    \
        .name = (name_), .title = (title_), .dimensions = (dimensions_),                 \
        .text_offset = offsetof(struct profile_context, member), .if_empty = (if_empty_) \
    }

const struct group_key group_by_comm =
    TEXT_KEY("comm", "COMM", PROFILE_BY_PROCESS_NAME, process, MARK_UNKNOWN);

static const struct group_key *const keys[] = {
    &group_by_function,
    &(const struct group_key){.name = "binary", .title = "BINARY", .of_frame = binary_of},
    &(const struct group_key){"line", "LINE", "FUNCTION", "function", .needs_lines = true,
                              .of_frame = line_of},
    &group_by_comm,
    &(const struct group_key){"pid", "PID", "COMM", "comm",
                              PROFILE_BY_PID | PROFILE_BY_PROCESS_NAME, .of_context = pid_of},
    &(const struct group_key){"thread", "THREAD", "COMM", "comm",
                              PROFILE_BY_TID | PROFILE_BY_THREAD_NAME | PROFILE_BY_PROCESS_NAME,
                              .of_context = thread_of},
    &(const struct group_key)TEXT_KEY("thread-name", "THREAD", PROFILE_BY_THREAD_NAME, thread,
                                      MARK_UNKNOWN),
    &(const struct group_key){"cpu", "CPU", .dimensions = PROFILE_BY_CPU, .of_context = cpu_of},
    &(const struct group_key)TEXT_KEY("unit", "UNIT", PROFILE_BY_CGROUP, unit, MARK_NONE),
    &(const struct group_key)TEXT_KEY("container", "CONTAINER", PROFILE_BY_CGROUP, container,
                                      MARK_NONE),
    &(const struct group_key)TEXT_KEY("pod", "POD", PROFILE_BY_CGROUP, pod, MARK_NONE),
    &(const struct group_key)TEXT_KEY("cgroup", "CGROUP", PROFILE_BY_CGROUP, cgroup, MARK_UNKNOWN),
    &(const struct group_key){"host", "HOST", .dimensions = PROFILE_BY_HOST, .of_context = host_of},
    &group_by_wait,
    &group_by_waker,
    &group_by_waker_pid,
};

int group_key_find(const char *name, const struct group_key **ret)
{
    _cleanup_(buffer_done) struct buffer known = {0};
    struct suggestion suggestion = {.typed = name};

    for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
        if (strcasecmp(keys[i]->name, name) == 0) {
            *ret = keys[i];
            return 0;
        }
        suggestion_offer(&suggestion, keys[i]->name);
        buffer_printf(&known, "%s%s", i ? ", " : "", keys[i]->name);
    }
    if (suggestion.nearest)
        return fail(-EUSAGE, "unknown key '%s'; did you mean '%s'?", name, suggestion.nearest);
    return fail(-EUSAGE, "unknown key '%s'; use one of %s", name, buffer_text(&known));
}

void grouping_done(struct grouping *grouping)
{
    array_free(&grouping->groups);
    free(grouping->group_of);
    wait_sites_done(&grouping->sites);
    intern_done(&grouping->identities);
    intern_done(&grouping->strings);
}

static const char *keep(struct grouping *grouping, const char *text)
{
    return intern_data(&grouping->strings, intern_add_text(&grouping->strings, text));
}

static uint32_t add_group(struct grouping *grouping, struct group group)
{
    struct group kept = {keep(grouping, group.name), keep(grouping, group.detail),
                         keep(grouping, group.binary), group.kernel};
    uintptr_t identity[] = {(uintptr_t)kept.name, (uintptr_t)kept.detail, kept.kernel};
    uint32_t number = intern_add(&grouping->identities, identity, sizeof(identity));

    if (number == grouping->groups.count)
        array_push(&grouping->groups, kept);
    return number;
}

static struct group group_of_context(const struct group_key *key,
                                     const struct profile_context *context, struct buffer *text)
{
    if (key->of_context)
        return key->of_context(context, text);
    return named(*(const char *const *)((const char *)context + key->text_offset), key->if_empty);
}

void grouping_add_profile(struct grouping *grouping, const struct group_key *key,
                          const struct profile *profile)
{
    _cleanup_(buffer_done) struct buffer text = {0};
    size_t count = key->of_frame ? profile->frames.count : profile->contexts.count;

    grouping->key = key;
    if (key->of_frame)
        wait_sites_find(&grouping->sites, profile);
    grouping->group_of = xreallocarray(grouping->group_of, count, sizeof(uint32_t));
    for (size_t i = 0; i < count; i++) {
        text.size = 0;
        grouping->group_of[i] = add_group(
            grouping, key->of_frame ? key->of_frame(profile, &profile->frames.items[i], &text)
                                    : group_of_context(key, &profile->contexts.items[i], &text));
    }
}

uint32_t grouping_add_mark(struct grouping *grouping, const char *name)
{
    return add_group(grouping, named(name, ""));
}

uint32_t grouping_of_row(const struct grouping *grouping, const struct profile *profile,
                         const struct profile_row *row)
{
    if (grouping->key->of_frame)
        return grouping->group_of[profile->stacks.items[row->stack]
                                      .frames[wait_sites_self(&grouping->sites, row)]];
    return grouping->group_of[row->context];
}

int group_compare(const struct group *a, const struct group *b)
{
    return strverscmp(a->name, b->name) ?: strcmp(a->detail, b->detail) ?: a->kernel - b->kernel;
}
