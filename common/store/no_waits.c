#include "store/no_waits.h"

#include "base/json.h"

static const struct catalog_entry *last_in_window(const struct catalog *catalog,
                                                  const struct window *window)
{
    const struct catalog_entry *last = NULL;

    array_for_each (entry, &catalog->entries)
        if (catalog_entry_overlaps(entry, window))
            last = entry;
    return last;
}

/* 0 unless the settings explain it. */
static int check_settings(const struct catalog_entry *entry)
{
    _cleanup_(segment_freep) struct segment *segment = NULL;
    _cleanup_json_ json_object *settings = NULL;

    if (catalog_open(entry, &segment) < 0)
        return 0;
    settings = json_tokener_parse(segment->description.settings ?: "{}");
    if (!json_object_object_get(settings, "waits"))
        return fail(-ENODATA, "there are no waits in that window: it was recorded by a version of "
                              "perfcompd that kept none; leave the flag out to see CPU time");
    if (!json_get_bool(settings, "waits"))
        return fail(-ENODATA,
                    "there are no waits in that window: the session '%s' had 'waits' set to no; "
                    "start it with --waits yes",
                    entry->summary.session);
    return 0;
}

int fail_for_no_waits(const struct catalog *cpu, const struct catalog *waits,
                      const struct window *window)
{
    const struct catalog_entry *last = last_in_window(cpu, window);
    int r;

    if (!last)
        return catalog_check_window(cpu->entries.count ? cpu : waits, window);
    r = check_settings(last);
    if (r < 0)
        return r;
    if (waits->entries.count > 0)
        return fail(
            -ENODATA,
            "there are no waits in that window: they have expired, or could not be "
            "recorded then; those that are kept run from %s to %s",
            format_time(segment_summary_start(&waits->entries.items[0].summary).wall_ns).text,
            format_time(segment_summary_end(&array_last(&waits->entries)->summary).wall_ns).text);
    if (!cpu->is_store)
        return fail(-ENODATA, "the input has no waits, which are in files of their own; name those "
                              "too, or take the snapshot with --waits or --bundle");
    return fail(-ENODATA,
                "the session '%s' has no waits: perfcompd could not record them, or they have "
                "expired; `perfctl status` and `perfctl doctor` say what is missing",
                last->summary.session);
}
