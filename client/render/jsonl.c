#include "render/jsonl.h"

#include "base/json.h"
#include "render/marks.h"

/* Rows share the values that repeat, by reference. */
struct jsonl {
    const struct profile *profile;
    json_object *names;  /* by function */
    json_object *labels; /* of `host` */
    const struct profile_host *host;
};

static json_object *names_to_json(const struct profile *profile)
{
    json_object *names = json_new_array();

    array_for_each (function, &profile->functions) {
        _cleanup_free_ char *name =
            xasprintf("%s%s", function->name, function->kernel ? MARK_KERNEL_SUFFIX : "");

        json_append(names, json_new_text(name));
    }
    return names;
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

static void set_host(struct jsonl *jsonl, json_object *object, const struct profile_host *host)
{
    if (host && host != jsonl->host) {
        json_object_put(jsonl->labels);
        jsonl->labels = json_new_object();
        jsonl->host = host;
        array_for_each (label, &host->labels.list)
            json_set_text(jsonl->labels, label->name, label->value);
    }
    json_set_text(object, "host", host ? host->name : "");
    json_set(object, "labels", host ? json_object_get(jsonl->labels) : json_new_object());
}

static void set_process(json_object *object, const struct profile_context *context)
{
    json_set_int(object, "pid", context->pid);
    json_set_text(object, "comm", context->process);
    json_set_text(object, "unit", context->unit);
    json_set_text(object, "container", context->container);
    json_set_text(object, "pod", context->pod);
    json_set_text(object, "cgroup", context->cgroup);
}

static void set_stack(const struct jsonl *jsonl, json_object *object,
                      const struct profile_stack *stack)
{
    const struct profile *profile = jsonl->profile;
    const struct profile_function *leaf =
        &profile->functions.items[profile->frames.items[stack->frames[0]].function];
    json_object *frames;

    json_set_text(object, "function", leaf->name);
    json_set_text(object, "binary", leaf->binary);
    json_set_bool(object, "kernel", leaf->kernel);
    frames = json_set(object, "stack", json_new_array());
    for (uint32_t i = stack->depth; i-- > 0;) {
        uint32_t function = profile->frames.items[stack->frames[i]].function;

        json_append(frames, json_object_get(json_object_array_get_idx(jsonl->names, function)));
    }
    json_set_bool(object, "truncated", stack->truncated);
}

static void write_row(struct jsonl *jsonl, const struct profile_row *row, FILE *out)
{
    const struct profile *profile = jsonl->profile;
    const struct profile_context *context = &profile->contexts.items[row->context];
    _cleanup_json_ json_object *object = json_new_object();

    set_time(object, profile->bucket_origin_ns + (int64_t)(row->bucket * profile->step_ns));
    set_host(jsonl, object, context->host);
    json_set_text(object, "event", profile->event->name);
    set_process(object, context);
    set_stack(jsonl, object, &profile->stacks.items[row->stack]);
    json_set_uint(object, "samples", row->samples);
    json_set_uint(object, "period", row->period);
    json_set_uint(object, "cpu_ns", row->cpu_ns);
    fprintf(out, "%s\n", json_format(object));
}

void jsonl_write(const struct profile *profile, FILE *out)
{
    struct jsonl jsonl = {.profile = profile, .names = names_to_json(profile)};

    for (size_t i = 0; i < profile->rows.count && !ferror(out); i++)
        write_row(&jsonl, &profile->rows.items[i], out);
    json_object_put(jsonl.names);
    json_object_put(jsonl.labels);
}
