#include "segment/description.h"

#include "base/cpuset.h"
#include "base/file.h"
#include "base/json.h"
#include "base/text.h"
#include "config.h"
#include "perfdata/wait.h"

#include <sha2.h>
#include <sys/utsname.h>
#include <systemd/sd-id128.h>
#include <unistd.h>

#define JSON_DEPTH_MAX 8

/* docs/fleet.md gives it, and changing it would make every host a new one. */
#define HOST_NAME_BYTES_MAX 253 /* that of DNS, and so of a Kubernetes node */
#define APPLICATION_ID SD_ID128_MAKE(7c, 1e, 5b, 0a, 93, d4, 4f, 62, a8, e7, 3d, 59, c0, b6, 14, f2)

#define HMAC_INNER_PAD 0x36
#define HMAC_OUTER_PAD 0x5c

static const struct text_field {
    const char *key;
    size_t offset;
} text_fields[] = {
#define FIELD(name)                               \
    {                                             \
#name, offsetof(struct description, name) \
    }
    FIELD(hostname),  FIELD(machine_id), FIELD(kernel_release),   FIELD(arch),
    FIELD(cpu_model), FIELD(cpu_id),     FIELD(recorder_version), FIELD(session),
    FIELD(settings),  FIELD(filter),     FIELD(reason),
#undef FIELD
};

static char **text_slot(struct description *description, size_t field)
{
    return (char **)((char *)description + text_fields[field].offset);
}

static const char *text_value(const struct description *description, size_t field)
{
    return *(char *const *)((const char *)description + text_fields[field].offset);
}

/* In hexadecimal, or NULL if this machine has none. */
static char *machine_id_current(void)
{
    sd_id128_t id;

    if (sd_id128_get_machine_app_specific(APPLICATION_ID, &id) < 0)
        return NULL;
    return xstrdup(sd_id128_to_string(id, (char[SD_ID128_STRING_MAX]){0}));
}

static void hash_with_key(sd_id128_t key, uint8_t pad, const uint8_t *message, size_t size,
                          uint8_t ret[SHA256_DIGEST_LENGTH])
{
    uint8_t block[SHA256_BLOCK_LENGTH];
    SHA2_CTX hash;

    memset(block, pad, sizeof(block));
    for (size_t i = 0; i < sizeof(key.bytes); i++)
        block[i] ^= key.bytes[i];
    SHA256Init(&hash);
    SHA256Update(&hash, block, sizeof(block));
    SHA256Update(&hash, message, size);
    SHA256Final(ret, &hash);
}

/* libsystemd does this for another machine's id only from version 255 on. */
char *machine_id_from_raw(const char *raw)
{
    uint8_t inner[SHA256_DIGEST_LENGTH], outer[SHA256_DIGEST_LENGTH];
    sd_id128_t id, application = APPLICATION_ID;

    if (strlen(raw) != MACHINE_ID_LENGTH || sd_id128_from_string(raw, &id) < 0)
        return NULL;
    hash_with_key(id, HMAC_INNER_PAD, application.bytes, sizeof(application.bytes), inner);
    hash_with_key(id, HMAC_OUTER_PAD, inner, sizeof(inner), outer);
    memcpy(id.bytes, outer, sizeof(id.bytes));
    /* The version and the variant of a random UUID. */
    id.bytes[6] = (uint8_t)((id.bytes[6] & 0x0f) | 0x40);
    id.bytes[8] = (uint8_t)((id.bytes[8] & 0x3f) | 0x80);
    return xstrdup(sd_id128_to_string(id, (char[SD_ID128_STRING_MAX]){0}));
}

static char *copy_optional(const char *text)
{
    return text ? xstrdup(text) : NULL;
}

void description_done(struct description *description)
{
    for (size_t i = 0; i < ARRAY_SIZE(text_fields); i++)
        free(*text_slot(description, i));
    array_for_each (event, &description->events) {
        free(event->name);
        array_free(&event->ids);
    }
    array_free(&description->events);
    labels_done(&description->labels);
    buffer_done(&description->preamble);
    *description = (struct description){0};
}

void description_copy(struct description *ret, const struct description *from)
{
    *ret = *from;
    for (size_t i = 0; i < ARRAY_SIZE(text_fields); i++)
        *text_slot(ret, i) = copy_optional(text_value(from, i));
    ret->labels = (struct labels){0};
    labels_set_all(&ret->labels, &from->labels);
    ret->preamble = (struct buffer){0};
    buffer_append(&ret->preamble, from->preamble.data, from->preamble.size);
    memset(&ret->events, 0, sizeof(ret->events));
    array_for_each (event, &from->events) {
        description_add_event(ret, event->name, &event->attr, event->ids.items, event->ids.count);
        memcpy(array_last(&ret->events)->attr_bytes, event->attr_bytes, DESCRIPTION_ATTR_MAX);
    }
}

void description_add_event(struct description *description, const char *name,
                           const struct perf_event_attr *attr, const uint64_t *ids, size_t n_ids)
{
    struct described_event event = {.attr_bytes = {0}, .name = copy_optional(name)};

    memcpy(event.attr_bytes, attr, sizeof(*attr));
    for (size_t i = 0; i < n_ids; i++)
        array_push(&event.ids, ids[i]);
    array_push(&description->events, event);
}

bool description_has_stored_form(const struct description *description)
{
    const struct described_event *event = description->events.items;

    return description->events.count == 1 && event->attr.sample_id_all &&
           ((event->attr.sample_type & ~(uint64_t)PERF_SAMPLE_CALLCHAIN) == STORED_SAMPLE_TYPE ||
            wait_attr_matches(&event->attr));
}

void description_append_json(const struct description *description, struct buffer *out)
{
    _cleanup_json_ json_object *root = json_new_object();
    json_object *labels = json_set(root, "labels", json_new_object());
    json_object *names = json_set(root, "events", json_new_array());

    for (size_t i = 0; i < ARRAY_SIZE(text_fields); i++)
        if (text_value(description, i))
            json_set_text(root, text_fields[i].key, text_value(description, i));
    json_set_uint(root, "cpus_available", description->cpus_available);
    json_set_uint(root, "cpus_online", description->cpus_online);
    json_set_uint(root, "memory_bytes", description->memory_bytes);
    json_set_int(root, "level", description->level);
    array_for_each (label, &description->labels.list)
        json_set_text(labels, label->name, label->value);
    array_for_each (event, &description->events)
        json_append(names, json_new_text(event->name));
    buffer_append_text(out, json_format(root));
}

static void read_labels(json_object *object, struct labels *labels)
{
    if (!object)
        return;
    json_object_object_foreach (object, name, value)
        if (json_object_is_type(value, json_type_string))
            labels_set(labels, name, json_object_get_string(value));
}

static void read_event_names(json_object *names, struct description *description)
{
    for (size_t i = 0; i < MIN(json_count(names), description->events.count); i++) {
        json_object *name = json_object_array_get_idx(names, i);

        if (json_object_is_type(name, json_type_string))
            description->events.items[i].name = xstrdup(json_object_get_string(name));
    }
}

int description_parse_json(struct description *description, const char *text, size_t size)
{
    _cleanup_json_ json_object *root = NULL;
    int r = json_parse_object(text, size, JSON_DEPTH_MAX, &root);

    if (r < 0)
        return r;
    for (size_t i = 0; i < ARRAY_SIZE(text_fields); i++)
        *text_slot(description, i) = copy_optional(json_get_text(root, text_fields[i].key));
    description->cpus_available = (uint32_t)json_get_uint(root, "cpus_available");
    description->cpus_online = (uint32_t)json_get_uint(root, "cpus_online");
    description->memory_bytes = json_get_uint(root, "memory_bytes");
    description->level = (int)MIN(json_get_uint(root, "level"), CHUNK_LEVEL_MAX);
    read_labels(json_get(root, "labels", json_type_object), &description->labels);
    read_event_names(json_get(root, "events", json_type_array), description);
    return 0;
}

enum {
    CPU_VENDOR,
    CPU_FAMILY,
    CPU_MODEL,
    CPU_STEPPING,
    CPU_NAME,
    CPU_KEYS
};

static void replace(char **slot, char *text)
{
    free(*slot);
    *slot = text;
}

/* The value in a line "KEY<tabs>: value", or NULL. */
static const char *cpuinfo_value(const char *line, const char *key)
{
    const char *rest = text_after_prefix(line, key);

    return rest ? text_after_prefix(rest + strspn(rest, "\t"), ": ") : NULL;
}

/* Reads the first processor only: the whole file is slow on a large machine. */
static void set_cpu_model(struct description *description)
{
    static const char *const keys[CPU_KEYS] = {"vendor_id", "cpu family", "model", "stepping",
                                               "model name"};
    _cleanup_(fclosep) FILE *file = fopen("/proc/cpuinfo", "re");
    _cleanup_free_ char *line = NULL;
    char values[CPU_KEYS][128] = {{0}};
    size_t capacity = 0;

    while (file && getline(&line, &capacity, file) > 1) {
        line[strcspn(line, "\n")] = 0;
        for (size_t i = 0; i < CPU_KEYS; i++) {
            const char *value = cpuinfo_value(line, keys[i]);

            if (value)
                text_copy(values[i], sizeof(values[i]), value);
        }
    }
    if (*values[CPU_NAME])
        replace(&description->cpu_model, xstrdup(values[CPU_NAME]));
    if (*values[CPU_VENDOR])
        replace(&description->cpu_id,
                xasprintf("%s,%s,%s,%s", values[CPU_VENDOR], values[CPU_FAMILY], values[CPU_MODEL],
                          values[CPU_STEPPING]));
}

static void set_cpu_counts(struct description *description)
{
    struct cpuset possible = {0}, online = {0};

    /* Possible, not present: a CPU may be added while the segment is open. */
    description->cpus_available = (uint32_t)MAX(sysconf(_SC_NPROCESSORS_CONF), 1);
    if (cpuset_read("possible", &possible) >= 0)
        cpuset_for_each (cpu, &possible)
            description->cpus_available = cpu + 1;
    description->cpus_online =
        cpuset_read("online", &online) >= 0 ? cpuset_count(&online) : description->cpus_available;
}

void description_set_host(struct description *description)
{
    const char *given_name = getenv("PERFCOMP_HOSTNAME");
    long pages = sysconf(_SC_PHYS_PAGES);
    struct utsname system;

    if (uname(&system) == 0) {
        replace(&description->hostname, xstrdup(system.nodename));
        replace(&description->kernel_release, xstrdup(system.release));
        replace(&description->arch, xstrdup(system.machine));
    }
    /* In a container, the kernel's answer is the container's name. */
    if (given_name && *given_name)
        replace(&description->hostname, xstrndup(given_name, HOST_NAME_BYTES_MAX));
    replace(&description->machine_id, machine_id_current());
    replace(&description->recorder_version, xstrdup("perfcomp " PERFCOMP_VERSION));
    set_cpu_model(description);
    set_cpu_counts(description);
    description->memory_bytes = (uint64_t)MAX(pages, 0) * (uint64_t)getpagesize();
    description->boot = boot_id_current();
}
