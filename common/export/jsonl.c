/* A row is mostly text that other rows have too, so each piece is made once, and then copied. */
#include "export/jsonl.h"

#include "base/buffer.h"
#include "base/json.h"
#include "export/marks.h"
#include "export/service.h"
#include "query/wait_sites.h"

#include <inttypes.h>

#define BLOCK_SIZE (64 * KiB)

/* Within the jsonl's `pieces`. Its size is 0 until it is made. */
struct piece {
    size_t offset, size;
};

struct jsonl {
    const struct profile *profile;
    struct buffer pieces, head, block;
    struct piece *as_frame, *as_leaf; /* by function */
    struct wait_sites sites;
};

static void jsonl_done(struct jsonl *jsonl)
{
    buffer_done(&jsonl->pieces);
    buffer_done(&jsonl->head);
    buffer_done(&jsonl->block);
    free(jsonl->as_frame);
    free(jsonl->as_leaf);
    wait_sites_done(&jsonl->sites);
}

/* The members of an object or an array, each with a comma after it. */
static void append_members(struct buffer *out, json_object *container)
{
    const char *text = json_format(container);

    buffer_append(out, text + 1, strlen(text) - 2);
    buffer_u8(out, ',');
}

static void set_time(json_object *object, int64_t wall)
{
    time_t seconds = wall / (int64_t)NS_PER_SEC;
    char text[32] = "";
    struct tm parts;

    if (gmtime_r(&seconds, &parts))
        (void)strftime(text, sizeof(text), "%Y-%m-%dT%H:%M:%SZ", &parts);
    json_set_text(object, "time", text);
    json_set_int(object, "time_us", wall / (int64_t)NS_PER_US);
}

static void set_host(json_object *object, const struct profile_host *host)
{
    json_object *labels;

    json_set_text(object, "host", host ? host->name : "");
    labels = json_set(object, "labels", json_new_object());
    if (host)
        array_for_each (label, &host->labels.list)
            json_set_text(labels, label->name, label->value);
}

static void set_process(json_object *object, const struct profile_context *context)
{
    _cleanup_free_ char *service = service_name(context);

    json_set_int(object, "pid", context->pid);
    json_set_text(object, "comm", context->process);
    json_set_text(object, "service", service);
    json_set_text(object, "unit", context->unit);
    json_set_text(object, "container", context->container);
    json_set_text(object, "pod", context->pod);
    json_set_text(object, "cgroup", context->cgroup);
}

/* What the rows of one minute and process begin with. */
static void make_head(struct jsonl *jsonl, const struct profile_row *row)
{
    const struct profile *profile = jsonl->profile;
    const struct profile_context *context = &profile->contexts.items[row->context];
    _cleanup_json_ json_object *object = json_new_object();

    set_time(object, profile->bucket_origin_ns + (int64_t)(row->bucket * profile->step_ns));
    set_host(object, context->host);
    json_set_text(object, "session", context->session);
    json_set_text(object, "event", profile->event->name);
    set_process(object, context);
    if (profile->event->has_waits) {
        json_set_text(object, "wait", context->wait);
        json_set_bool(object, "idle", context->is_idle);
        json_set_text(object, "waker", context->waker);
    }
    jsonl->head.size = 0;
    buffer_u8(&jsonl->head, '{');
    append_members(&jsonl->head, object);
}

static json_object *describe_leaf(const struct profile_function *function)
{
    json_object *object = json_new_object();

    json_set_text(object, "function", function->name);
    json_set_text(object, "binary", function->binary);
    json_set_bool(object, "kernel", function->kernel);
    return object;
}

static json_object *describe_frame(const struct profile_function *function)
{
    _cleanup_free_ char *name =
        xasprintf("%s%s", function->name, function->kernel ? MARK_KERNEL_SUFFIX : "");
    json_object *array = json_new_array();

    json_append(array, json_new_text(name));
    return array;
}

static void append_function(struct jsonl *jsonl, uint32_t frame, struct piece *pieces,
                            json_object *(*describe)(const struct profile_function *function))
{
    uint32_t function = jsonl->profile->frames.items[frame].function;
    struct piece *piece = &pieces[function];

    if (!piece->size) {
        _cleanup_json_ json_object *members = describe(&jsonl->profile->functions.items[function]);

        piece->offset = jsonl->pieces.size;
        append_members(&jsonl->pieces, members);
        piece->size = jsonl->pieces.size - piece->offset;
    }
    buffer_append(&jsonl->block, jsonl->pieces.data + piece->offset, piece->size);
}

static void append_row(struct jsonl *jsonl, const struct profile_row *row)
{
    const struct profile_stack *stack = &jsonl->profile->stacks.items[row->stack];
    const struct profile_event *event = jsonl->profile->event;
    bool is_wait = jsonl->profile->contexts.items[row->context].is_wait;

    buffer_append(&jsonl->block, jsonl->head.data, jsonl->head.size);
    append_function(jsonl, stack->frames[wait_sites_self(&jsonl->sites, row)], jsonl->as_leaf,
                    describe_leaf);
    buffer_append_text(&jsonl->block, "\"stack\":[");
    for (uint32_t i = stack->depth; i-- > 0;)
        append_function(jsonl, stack->frames[i], jsonl->as_frame, describe_frame);
    jsonl->block.size--; /* the last comma */
    buffer_printf(&jsonl->block,
                  "],\"truncated\":%s,\"samples\":%" PRIu64 ",\"period\":%" PRIu64
                  ",\"cpu_ns\":%" PRIu64,
                  stack->truncated ? "true" : "false", row->samples, row->period,
                  event->has_cpu_time || (event->has_waits && !is_wait) ? row->bucket_weight : 0);
    if (event->has_waits)
        buffer_printf(&jsonl->block, ",\"wait_ns\":%" PRIu64, is_wait ? row->bucket_weight : 0);
    buffer_append_text(&jsonl->block, "}\n");
}

static bool have_one_head(const struct profile_row *a, const struct profile_row *b)
{
    return a->bucket == b->bucket && a->context == b->context;
}

void jsonl_write(const struct profile *profile, FILE *out)
{
    _cleanup_free_ uint32_t *order = rows_by_callers(profile, NULL, profile->rows.count);
    _cleanup_(jsonl_done) struct jsonl jsonl = {
        .profile = profile,
        .as_frame = xcalloc(profile->functions.count, sizeof(struct piece)),
        .as_leaf = xcalloc(profile->functions.count, sizeof(struct piece)),
    };

    wait_sites_find(&jsonl.sites, profile);
    for (size_t i = 0; i < profile->rows.count && !ferror(out); i++) {
        const struct profile_row *row = &profile->rows.items[order[i]];

        if (i == 0 || !have_one_head(row, &profile->rows.items[order[i - 1]]))
            make_head(&jsonl, row);
        append_row(&jsonl, row);
        if (jsonl.block.size < BLOCK_SIZE && i + 1 < profile->rows.count)
            continue;
        (void)fwrite(jsonl.block.data, 1, jsonl.block.size, out);
        jsonl.block.size = 0;
    }
}
