#include "store/trims.h"

#include "base/error.h"
#include "base/output.h"
#include "base/text.h"
#include "base/units.h"
#include "store/segment_name.h"

#define FILE_MAX MiB
#define FILE_DEPTH 4

static const char *const limit_names[N_SIZE_LIMITS] = {"keep-size", "max-size", "keep-free",
                                                       "incident-keep-size"};

static void remove_at(struct trims *trims, size_t i)
{
    struct trim *trim = &trims->list.items[i];

    memmove(trim, trim + 1, (--trims->list.count - i) * sizeof(*trim));
}

void trims_add(struct trims *trims, const struct trim *trim)
{
    struct trim sum = *trim;

    for (size_t i = 0; i < trims->list.count; i++) {
        const struct trim *known = &trims->list.items[i];

        if (known->limit == trim->limit && streq(known->session, trim->session)) {
            sum.files += known->files;
            sum.bytes += known->bytes;
            sum.end_wall_ns = sum.end_wall_ns ?: known->end_wall_ns;
            remove_at(trims, i);
            break;
        }
    }
    if (trims->list.count == TRIMS_MAX)
        remove_at(trims, 0);
    array_push(&trims->list, sum);
}

bool trims_forget(struct trims *trims, const char *session, bool of_incidents)
{
    size_t before = trims->list.count;

    for (size_t i = before; i-- > 0;) {
        const struct trim *trim = &trims->list.items[i];

        if ((trim->limit == LIMIT_INCIDENT_KEEP_SIZE) == of_incidents &&
            streq(trim->session, session))
            remove_at(trims, i);
    }
    return trims->list.count < before;
}

json_object *trim_to_json(const struct trim *trim)
{
    json_object *object = json_new_object();

    json_set_text(object, "session", trim->session);
    json_set_text(object, "limit", limit_names[trim->limit]);
    json_set_uint(object, "files", trim->files);
    json_set_uint(object, "bytes", trim->bytes);
    json_set_int(object, "end_us", trim->end_wall_ns / (int64_t)NS_PER_US);
    json_set_int(object, "deleted_us", trim->deleted_wall_ns / (int64_t)NS_PER_US);
    return object;
}

static int64_t get_wall_ns(const json_object *object, const char *key)
{
    int64_t us = json_get_int(object, key);

    return CLAMP(us, 0, INT64_MAX / (int64_t)NS_PER_US) * (int64_t)NS_PER_US;
}

static void add_from_json(struct trims *trims, const json_object *object)
{
    const char *limit = json_get_text(object, "limit") ?: "";
    struct trim trim = {
        .files = json_get_uint(object, "files"),
        .bytes = json_get_uint(object, "bytes"),
        .end_wall_ns = get_wall_ns(object, "end_us"),
        .deleted_wall_ns = get_wall_ns(object, "deleted_us"),
    };

    text_copy(trim.session, sizeof(trim.session), json_get_text(object, "session") ?: "");
    for (trim.limit = LIMIT_KEEP_SIZE; trim.limit < N_SIZE_LIMITS; trim.limit++)
        if (streq(limit, limit_names[trim.limit]))
            trims_add(trims, &trim);
}

int trims_load(const char *store, struct trims *ret)
{
    _cleanup_free_ char *path = xasprintf("%s/" STORE_TRIMS, store);
    _cleanup_(buffer_done) struct buffer text = {0};
    _cleanup_json_ json_object *root = NULL;
    int r = read_file_at(AT_FDCWD, path, FILE_MAX, &text);
    json_object *list;

    if (r < 0)
        return r == -ENOENT ? 0 : r;
    r = json_parse_object(buffer_text(&text), text.size, FILE_DEPTH, &root);
    if (r < 0)
        return fail_context(r, "%s", path);
    list = json_get(root, "trims", json_type_array);
    for (size_t i = 0; i < json_count(list); i++)
        add_from_json(ret, json_object_array_get_idx(list, i));
    return 0;
}

int trims_save(const char *store, const struct trims *trims)
{
    _cleanup_free_ char *path = xasprintf("%s/" STORE_TRIMS, store);
    _cleanup_json_ json_object *root = json_new_object();
    json_object *list = json_set(root, "trims", json_new_array());
    const char *text;

    array_for_each (trim, &trims->list)
        json_append(list, trim_to_json(trim));
    text = json_format(root);
    return write_file_at(AT_FDCWD, path, STORE_FILE_MODE, text, strlen(text));
}

char *trim_describe(const struct trim *trim)
{
    bool of_incidents = trim->limit == LIMIT_INCIDENT_KEEP_SIZE;
    struct buffer line = {0};

    buffer_printf(&line, "%s %s%s of session %s (%s", format_count(trim->files).text,
                  of_incidents ? "incident" : "segment", trim->files == 1 ? "" : "s", trim->session,
                  format_size(trim->bytes).text);
    if (trim->end_wall_ns)
        buffer_printf(&line, ", up to %s", format_time(trim->end_wall_ns).text);
    buffer_printf(&line, ") went before %skeep-time because of %s; %s to keep more",
                  of_incidents ? "incident-" : "", limit_names[trim->limit],
                  trim->limit == LIMIT_KEEP_FREE ? "free some disk space" : "raise it");
    return buffer_take_text(&line);
}
