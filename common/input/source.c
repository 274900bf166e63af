#include "input/source.h"

#include "base/text.h"
#include "input/first_pass.h"
#include "store/catalog.h"

#include <inttypes.h>

void source_free(struct source *source)
{
    if (!source)
        return;
    process_history_free(source->history);
    segment_free(source->segment);
    recording_free(source->recording);
    events_done(&source->stored_events);
    labels_done(&source->labels);
    gaps_done(&source->gaps);
    free(source->name);
    free(source);
}

static void set_label(struct source *source, const char *name, const char *value)
{
    if (value && *value)
        labels_set(&source->labels, name, value);
}

static int describe_segment(struct source *source)
{
    const struct description *description = &source->segment->description;
    const struct described_event *described = description->events.items;
    struct build_id boot = build_id_from(description->boot.bytes, sizeof(description->boot.bytes));
    struct event *event;
    int r = events_add(&source->stored_events, &described->attr, &event);

    if (r < 0)
        return r;
    event_set_name(event, described->name ? described->name : "");
    source->events = &source->stored_events;
    source->size = source->segment->file_size;
    source->span = source->segment->summary.span;
    set_label(source, "host", description->hostname);
    set_label(source, "machine_id", description->machine_id);
    set_label(source, "boot_id", build_id_hex(&boot).text);
    set_label(source, "kernel", description->kernel_release);
    labels_set_all(&source->labels, &description->labels);
    return 0;
}

static int describe_recording(struct source *source, int fd, struct problems *problems)
{
    int r = recording_open(fd, &source->recording);

    if (r < 0)
        return r;
    source->events = &source->recording->events;
    source->size = source->recording->size;
    set_label(source, "host", source->recording->hostname);
    set_label(source, "kernel", source->recording->kernel_release);
    if (source->recording->damage)
        problems_add_damage(problems, source->name, source->recording->damage);
    return 0;
}

static bool has_lost_its_footer(const struct segment *segment)
{
    return !segment->has_footer && !text_has_suffix(segment->path, OPEN_SUFFIX);
}

bool source_is_stored(const struct segment *segment)
{
    return segment->summary.session[0] && description_has_stored_form(&segment->description) &&
           !(has_lost_its_footer(segment) && segment->summary.samples == 0);
}

/* Only a segment that is still open, or was when the daemon died, may lack one. */
static void check_footer(const struct source *source, struct problems *problems)
{
    const struct segment *segment = source->segment;
    char why[128];

    if (!has_lost_its_footer(segment))
        return;
    text_format(why, sizeof(why),
                "at offset %" PRIu64 ": the file is cut short, or its index is damaged",
                source->recording ? segment->file_size : segment->data_end);
    problems_add_damage(problems, source->name, why);
}

static int load(struct source *source, int fd, const struct source_environment *environment)
{
    const struct segment *segment = source->segment;
    int r;

    if (segment && source_is_stored(segment))
        r = describe_segment(source);
    else
        r = describe_recording(source, fd, environment->problems);
    if (r < 0)
        return r;
    source->is_timed = events_are_timed(source->events);
    source->is_indexed = segment && source->is_timed && (segment->has_footer || !source->recording);
    if (segment && !(source->recording && source->recording->damage))
        check_footer(source, environment->problems);
    source->history = process_history_new(environment->pool, source->recording, source->size);
    return survey_source(source, environment);
}

static int finish(struct segment *segment, int fd, const char *name,
                  const struct source_environment *environment, struct source **ret)
{
    _cleanup_(source_freep) struct source *source = xnew(struct source);
    int r;

    source->segment = segment;
    source->name = xstrdup(name);
    r = load(source, fd, environment);
    if (r < 0)
        return fail_context(r, "cannot read %s", name);
    *ret = take_ptr(&source);
    return 0;
}

int source_from_segment(struct segment *segment, const char *name,
                        const struct source_environment *environment, struct source **ret)
{
    return finish(segment, segment->fd, name, environment, ret);
}

int source_open(int fd, const char *name, const struct source_environment *environment,
                struct source **ret)
{
    struct segment *segment = NULL;

    /* Whatever else keeps it from being a segment, it may still be perf.data. */
    if (!recording_is_folder(fd) && segment_open_fd(fd, name, &segment) == -ENEWERFORMAT)
        return -ENEWERFORMAT;
    return finish(segment, fd, name, environment, ret);
}

struct gap source_damage_gap(const struct source *source, const struct segment_chunk *chunk)
{
    struct gap gap = segment_damage_gap(source->segment, chunk);

    if (source->recording)
        gap.span.anchor = source->span.anchor;
    return gap;
}

bool source_can_be_unwound(const struct source *source)
{
    const char *arch = source->recording ? source->recording->arch : "";

    /* A file that was cut short has lost its ARCH. Its binaries then tell. */
    return !*arch || streq(arch, "x86_64");
}
