#include "triggers/incident.h"

#include "base/build_id.h"
#include "base/map.h"
#include "base/text.h"
#include "config/settings.h"
#include "disk/incident_dir.h"
#include "store/catalog.h"

#include <fnmatch.h>

struct incident incident_make(const struct trigger_rule *rule, const char *reason)
{
    struct incident incident = {.fired = instant_now(),
                                .before_ns = rule->before_ns,
                                .after_ns = rule->after_ns,
                                .is_pending = true};
    time_t seconds = incident.fired.wall_ns / (int64_t)NS_PER_SEC;
    char when[24] = "";
    struct tm parts;

    if (gmtime_r(&seconds, &parts))
        (void)strftime(when, sizeof(when), "%Y%m%dT%H%M%SZ", &parts);
    /* The last part keeps apart two of one second, also when the clock has been set back. */
    text_format(incident.stem, sizeof(incident.stem), "%s-%s-%06x", when, rule->name,
                (unsigned)(hash_u64((uint64_t)incident.fired.boot_ns) & 0xffffff));
    text_copy(incident.trigger, sizeof(incident.trigger), rule->name);
    text_copy(incident.session, sizeof(incident.session), rule->session);
    text_copy(incident.reason, sizeof(incident.reason), reason);
    return incident;
}

struct window incident_window(const struct incident *incident)
{
    return (struct window){instant_add(incident->fired, -(int64_t)incident->before_ns),
                           instant_add(incident->fired, (int64_t)incident->after_ns)};
}

char *incident_path(const struct incident *incident, const char *store, size_t part)
{
    if (part)
        return xasprintf("%s/" STORE_INCIDENTS "/%s.%zu" SEALED_SUFFIX, store, incident->stem,
                         part);
    return xasprintf("%s/" STORE_INCIDENTS "/%s" SEALED_SUFFIX, store, incident->stem);
}

json_object *incident_to_json(const struct incident *incident)
{
    struct build_id boot = build_id_from(incident->fired.boot.bytes, sizeof(incident->fired.boot));
    json_object *object = json_new_object();

    json_set_text(object, "name", incident->stem);
    json_set_text(object, "trigger", incident->trigger);
    json_set_text(object, "session", incident->session);
    json_set_text(object, "reason", incident->reason);
    json_set_text(object, "boot_id", build_id_hex(&boot).text);
    json_set_int(object, "boot_ns", incident->fired.boot_ns);
    json_set_int(object, "wall_ns", incident->fired.wall_ns);
    json_set_uint(object, "before_ns", incident->before_ns);
    json_set_uint(object, "after_ns", incident->after_ns);
    json_set_bool(object, "pending", incident->is_pending);
    return object;
}

static bool copy_text(const json_object *object, const char *key, char *out, size_t size)
{
    const char *text = json_get_text(object, key);

    text_copy(out, size, text ? text : "");
    return text != NULL;
}

bool incident_from_json(const json_object *object, struct incident *ret)
{
    const char *boot_text = json_get_text(object, "boot_id");
    struct build_id boot;

    *ret = (struct incident){
        .fired = {.wall_ns = json_get_int(object, "wall_ns"),
                  .is_elapsed = true,
                  .boot_ns = json_get_int(object, "boot_ns")},
        .before_ns = MIN(json_get_uint(object, "before_ns"), (uint64_t)INT64_MAX),
        .after_ns = json_get_uint(object, "after_ns"),
        .is_pending = json_get_bool(object, "pending"),
    };
    if (!boot_text || !build_id_from_hex(boot_text, &boot))
        return false;
    memcpy(ret->fired.boot.bytes, boot.bytes, sizeof(ret->fired.boot));
    return copy_text(object, "name", ret->stem, sizeof(ret->stem)) &&
           copy_text(object, "trigger", ret->trigger, sizeof(ret->trigger)) &&
           copy_text(object, "session", ret->session, sizeof(ret->session)) &&
           copy_text(object, "reason", ret->reason, sizeof(ret->reason)) &&
           fnmatch(INCIDENT_STEM_PATTERN, ret->stem, FNM_PATHNAME) == 0 &&
           session_name_check(ret->session) >= 0 && ret->after_ns <= TRIGGER_AFTER_MAX_NS &&
           ret->fired.wall_ns >= 0 && ret->fired.boot_ns >= 0;
}
