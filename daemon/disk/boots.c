#include "disk/boots.h"

#include "base/build_id.h"
#include "base/file.h"
#include "base/output.h"
#include "base/text.h"
#include "store/catalog.h"

#define BOOTS_NAME "boots.json"
#define BOOTS_FILE_MAX MiB
#define BOOTS_FILE_DEPTH 4

/* 73 years, so that sums of numbers from damaged files cannot overflow. */
#define UPTIME_MAX_NS (INT64_MAX / 4)

static int64_t bounded(int64_t ns)
{
    return CLAMP(ns, -UPTIME_MAX_NS, UPTIME_MAX_NS);
}

static struct earlier_boot *get_boot(struct boots *boots, const struct boot_id *id)
{
    struct earlier_boot *items = boots->list.items;

    for (size_t i = boots->list.count; i-- > 0;)
        if (boot_id_equal(&items[i].id, id))
            return &items[i];
    if (boots->list.count == BOOTS_MAX)
        memmove(items, items + 1, --boots->list.count * sizeof(*items));
    array_push(&boots->list, (struct earlier_boot){*id, INT64_MIN});
    return array_last(&boots->list);
}

uint64_t boots_age(struct boots *boots, const struct instant *then, const struct instant *now)
{
    int64_t age_ns = now->boot_ns - bounded(then->boot_ns);
    struct earlier_boot *boot;

    if (boot_id_equal(&then->boot, &now->boot))
        return (uint64_t)MAX(age_ns, 0);
    boot = get_boot(boots, &then->boot);
    boot->lead_ns = MAX(boot->lead_ns, -age_ns);
    return (uint64_t)(age_ns + boot->lead_ns);
}

static void append_boot(json_object *list, const struct boot_id *id, int64_t reading_ns)
{
    json_object *item = json_append(list, json_new_object());
    struct build_id bytes = build_id_from(id->bytes, sizeof(id->bytes));

    json_set_text(item, "id", build_id_hex(&bytes).text);
    json_set_int(item, "clock_ns", reading_ns);
}

/* Each boot with what its clock would read by now; the present one comes last. */
json_object *boots_to_json(const struct boots *boots, const struct instant *now)
{
    json_object *root = json_new_object();
    json_object *list = json_set(root, "boots", json_new_array());

    array_for_each (boot, &boots->list)
        append_boot(list, &boot->id, now->boot_ns + boot->lead_ns);
    append_boot(list, &now->boot, now->boot_ns);
    return root;
}

static bool read_boot(const json_object *item, struct instant *ret)
{
    const char *text = json_get_text(item, "id") ?: "";

    ret->boot_ns = bounded(json_get_int(item, "clock_ns"));
    if (strlen(text) != 2 * sizeof(ret->boot.bytes))
        return false;
    for (size_t i = 0; i < sizeof(ret->boot.bytes); i++)
        if (!text_hex_byte(text + 2 * i, &ret->boot.bytes[i]))
            return false;
    return true;
}

void boots_from_json(struct boots *boots, const json_object *saved, const struct instant *now)
{
    json_object *list = json_get(saved, "boots", json_type_array);
    size_t count = json_count(list);
    struct instant read = {0};
    int64_t since_ns = 0;

    /* Within one boot, the time without a daemon is known too. */
    if (count && read_boot(json_object_array_get_idx(list, count - 1), &read) &&
        boot_id_equal(&read.boot, &now->boot))
        since_ns = MAX(now->boot_ns - read.boot_ns, 0);
    for (size_t i = 0; i < count; i++)
        if (read_boot(json_object_array_get_idx(list, i), &read) &&
            !boot_id_equal(&read.boot, &now->boot))
            get_boot(boots, &read.boot)->lead_ns = bounded(read.boot_ns + since_ns) - now->boot_ns;
}

int boots_load(const char *store, struct boots *boots)
{
    _cleanup_free_ char *path = xasprintf("%s/" BOOTS_NAME, store);
    _cleanup_(buffer_done) struct buffer text = {0};
    _cleanup_json_ json_object *saved = NULL;
    struct instant now = instant_now();
    int r = read_file_at(AT_FDCWD, path, BOOTS_FILE_MAX, &text);

    if (r < 0)
        return r == -ENOENT ? 0 : r;
    r = json_parse_object(buffer_text(&text), text.size, BOOTS_FILE_DEPTH, &saved);
    if (r < 0)
        return fail_context(r, "%s", path);
    boots_from_json(boots, saved, &now);
    return 0;
}

int boots_save(const char *store, json_object *saved)
{
    _cleanup_free_ char *path = xasprintf("%s/" BOOTS_NAME, store);
    const char *text = json_format(saved);

    return write_file_at(AT_FDCWD, path, STORE_FILE_MODE, text, strlen(text));
}
