#include "web/routes.h"

#include "base/text.h"
#include "config/settings.h"
#include "store/catalog.h"
#include "views/why.h"
#include "web/chart.h"
#include "web/download.h"
#include "web/flame.h"
#include "web/lines.h"

/* A longer profile has no buckets, which would only show where a search matches. */
#define BUCKETED_LENGTH_MAX_NS (10 * NS_PER_MIN)
#define CHOICES_MAX 200

static int reply(struct exchange *exchange, json_object *value)
{
    fputs(json_format(value), exchange->out);
    return 0;
}

static const char *parameter(const struct exchange *exchange, const char *name)
{
    return labels_get(&exchange->parameters, name) ?: "";
}

static int answer_page(void *site, struct exchange *exchange)
{
    (void)site;
    flame_write(NULL, exchange->out);
    return 0;
}

static int set_window(json_object *object, const char *key, const struct selection *selection)
{
    _cleanup_(query_freep) struct query *query = NULL;
    struct wall_range range;
    int r = query_open(selection, &query);

    if (r < 0)
        return r;
    query_window(query, &range.start_ns, &range.end_ns);
    flame_set_range(json_set(object, key, json_new_object()), range);
    return 0;
}

static void add_incidents(json_object *incidents, const struct selection *selection)
{
    _cleanup_free_ char *folder = xasprintf("%s/" STORE_INCIDENTS, selection->store);
    _cleanup_(catalog_done) struct catalog catalog = {0};

    /* Most stores have none. */
    (void)catalog_add_folder(&catalog, folder);
    array_for_each (entry, &catalog.entries) {
        _cleanup_(segment_freep) struct segment *segment = NULL;
        _cleanup_free_ char *reason = NULL;
        json_object *incident;

        if (catalog_open(entry, &segment) < 0)
            continue;
        incident = json_append(incidents, json_new_object());
        reason = text_printable(segment->description.reason ?: "");
        json_set_text(incident, "text", reason);
        flame_set_range(incident,
                        (struct wall_range){segment_summary_start(&entry->summary).wall_ns,
                                            segment_summary_end(&entry->summary).wall_ns});
    }
}

static int answer_source(void *context, struct exchange *exchange)
{
    static const char *const times[] = {
        [TIME_CPU] = "cpu", [TIME_WAITS] = "waits", [TIME_WALL] = "wall"};
    static const char *const frames[] = {
        [FRAMES_ALL] = "", [FRAMES_RUNTIME] = "runtime", [FRAMES_NATIVE] = "native"};
    const struct site *site = context;
    _cleanup_json_ json_object *source = json_new_object();
    _cleanup_free_ char *waits = wait_choice_describe(&site->selection->waits);
    _cleanup_free_ char *filter = filter_describe(&site->selection->filter);
    const char *kinds = strstr(waits, "--wait-kind ");
    struct selection selection = *site->selection;
    json_object *incidents = json_set(source, "incidents", json_new_array());
    int r;

    if (site->refresh)
        site->refresh(site->context);
    json_set_text(source, "measure", times[selection.waits.time]);
    json_set_text(source, "wait", kinds ? strchr(kinds, ' ') + 1 : "");
    json_set_text(source, "frames", frames[selection.frames]);
    json_set_text(source, "fixedFilter", filter);
    json_set_bool(source, "isStore", selection.inputs.list.count == 0);
    if (selection.inputs.list.count == 0)
        add_incidents(incidents, &selection);
    selection.observer = exchange->observer;
    selection.waits = (struct wait_choice){0};
    /* By now, that window may have expired. */
    if (selection.window.is_given)
        (void)set_window(source, "first", &selection);
    selection.window = (struct selection_window){.is_given = true, .bounds = window_all()};
    r = set_window(source, "all", &selection);
    return r < 0 ? r : reply(exchange, source);
}

static int answer_chart(void *site, struct exchange *exchange)
{
    _cleanup_(question_done) struct question question = {0};
    _cleanup_json_ json_object *chart = json_new_object();
    int r = question_read(&question, site, exchange);

    if (r >= 0)
        r = chart_set_json(chart, &question, *parameter(exchange, "heat"));
    return r < 0 ? r : reply(exchange, chart);
}

static char *title_of(const struct site *site, const struct question *question)
{
    _cleanup_free_ char *filter = filter_describe(&question->filter);
    const char *host = question->selection.host;

    return xasprintf("%s%s%s%s%s", site->title, host ? ", only " : "", host ?: "",
                     *filter ? ", " : "", filter);
}

/* Either the data, or the page of `flame` and `diff -o` with the data in it. */
static int write_profile(struct site *site, struct exchange *exchange, bool as_page)
{
    _cleanup_(question_done) struct question question = {0};
    _cleanup_(profile_freep) struct profile *current = NULL;
    _cleanup_(profile_freep) struct profile *base = NULL;
    _cleanup_(summary_done) struct summary summary = {0};
    _cleanup_free_ char *title = NULL;
    uint64_t length_ns;
    int r = question_read(&question, site, exchange);

    if (r < 0)
        return r;
    length_ns = (uint64_t)(question.times.end_ns - question.times.start_ns);
    r = run_query(&question.selection, FLAME_DIMENSIONS,
                  as_page || length_ns <= BUCKETED_LENGTH_MAX_NS ? flame_step_for(length_ns) : 0,
                  &current);
    if (r >= 0)
        r = window_parameter(exchange, "base", &question.selection.window);
    if (r < 0)
        return r;
    r = r ? run_query(&question.selection, FLAME_DIMENSIONS, 0, &base) : 0;
    if (r < 0)
        return fail_context(r, "base");
    if (base && measure_of(base) != measure_of(current))
        return fail(-EINVAL, "cannot compare %s with the base's %s; choose another base",
                    current->event->name, base->event->name);
    if (base)
        summary_add_comparison(&summary, base, current);
    else
        summary_add_profile(&summary, current);
    array_for_each (warning, &exchange->warnings)
        string_list_add(&summary.warnings, *warning);
    title = title_of(site, &question);
    (as_page ? flame_write : flame_write_data)(&(struct flame){.title = title,
                                                               .summary = &summary,
                                                               .profile = current,
                                                               .base = base,
                                                               .measure = measure_of(current)},
                                               exchange->out);
    return 0;
}

static int answer_profile(void *site, struct exchange *exchange)
{
    return write_profile(site, exchange, false);
}

static int answer_download(void *site, struct exchange *exchange)
{
    _cleanup_(question_done) struct question question = {0};
    const char *format = parameter(exchange, "format");
    int r;

    if (streq(format, "html"))
        return write_profile(site, exchange, true);
    r = question_read(&question, site, exchange);
    return r < 0 ? r : download_write(&question.selection, format, exchange->out);
}

static int answer_lines(void *site, struct exchange *exchange)
{
    _cleanup_(question_done) struct question question = {0};
    _cleanup_(profile_freep) struct profile *profile = NULL;
    _cleanup_json_ json_object *lines = NULL;
    int r = question_read(&question, site, exchange);

    if (r < 0)
        return r;
    /* Debug information is large, so it is not kept. */
    question.selection.resolver = NULL;
    question.selection.lines = true;
    r = run_query(&question.selection, 0, 0, &profile);
    if (r < 0)
        return r;
    lines = source_lines_json(profile);
    return reply(exchange, lines);
}

static int answer_findings(void *context, struct exchange *exchange)
{
    struct site *site = context;
    _cleanup_(question_done) struct question question = {0};
    _cleanup_(why_done) struct why why = {0};
    _cleanup_(summary_done) struct summary summary = {0};
    _cleanup_json_ json_object *findings = NULL;
    struct selection_window base;
    json_object *warnings;
    int r = question_read(&question, site, exchange);

    if (r >= 0)
        r = window_parameter(exchange, "base", &base);
    if (r >= 0)
        r = why_run(&question.selection, r ? &base : NULL, &why);
    if (r < 0)
        return r;
    why_summarise(&summary, &why);
    findings = why_to_json(&why, site->words);
    json_set_text(findings, "base", labels_get(&summary.fields, "Base"));
    warnings = json_set(findings, "warnings", json_new_array());
    array_for_each (warning, &summary.warnings)
        json_append(warnings, json_new_text(*warning));
    return reply(exchange, findings);
}

/* A value that a filter could be given. */
struct choice {
    const char *value, *note;
    struct amount amount;
};

static int compare_choices(const void *left, const void *right)
{
    const struct choice *a = left, *b = right;

    return COMPARE(b->amount.weight, a->amount.weight) ?: strcmp(a->value, b->value);
}

/* NUMBER is room for one. */
static struct choice choice_in(const struct profile_context *context, const char *filter,
                               struct short_text *number)
{
    if (streq(filter, "pid") || streq(filter, "tid")) {
        int32_t id = streq(filter, "pid") ? context->pid : context->tid;

        return (struct choice){
            .value = id < 0 ? "" : text_format(number->text, sizeof(number->text), "%d", id),
            .note = streq(filter, "pid") ? context->process : context->thread};
    }
    return (struct choice){.value = streq(filter, "host")        ? context->host->name
                                    : streq(filter, "unit")      ? context->unit
                                    : streq(filter, "pod")       ? context->pod
                                    : streq(filter, "container") ? context->container
                                                                 : context->process,
                           .note = ""};
}

static void add_choices(json_object *list, const struct profile *profile, const char *filter)
{
    _cleanup_(array_done) ARRAY(struct choice) choices = {0};
    _cleanup_(intern_done) struct intern values = {0};

    array_for_each (row, &profile->rows) {
        struct short_text text;
        struct choice choice = choice_in(&profile->contexts.items[row->context], filter, &text);
        uint32_t number;

        /* A pod whose name is not known goes by an id, which no filter takes. */
        if (!*choice.value || (streq(filter, "pod") && !strchr(choice.value, '/')))
            continue;
        number = intern_add_text(&values, choice.value);
        choice.value = intern_data(&values, number);
        if (number >= choices.count)
            array_push(&choices, choice);
        amount_add(&choices.items[number].amount, row);
    }
    array_sort(&choices, compare_choices);
    for (size_t i = 0; i < MIN(choices.count, CHOICES_MAX); i++) {
        const struct choice *choice = &choices.items[i];
        _cleanup_free_ char *label =
            xasprintf("%s%s%s", choice->value, *choice->note ? " " : "", choice->note);
        _cleanup_free_ char *printable = text_printable(label);
        json_object *item = json_append(list, json_new_object());

        json_set_text(item, "value", choice->value);
        json_set_text(item, "label", printable);
        json_set_double(item, "rate", measure_in(measure_of(profile), &choice->amount, profile));
    }
}

static int answer_choices(void *site, struct exchange *exchange)
{
    static const char *const filters[] = {"host", "unit", "pod", "container", "comm", "pid", "tid"};
    _cleanup_(question_done) struct question question = {0};
    _cleanup_(profile_freep) struct profile *profile = NULL;
    _cleanup_json_ json_object *choices = json_new_object();
    int r = question_read(&question, site, exchange);

    if (r >= 0)
        r = run_query(&question.selection,
                      PROFILE_NO_FRAMES | PROFILE_BY_HOST | PROFILE_BY_CGROUP | PROFILE_BY_PID |
                          PROFILE_BY_PROCESS_NAME | PROFILE_BY_TID | PROFILE_BY_THREAD_NAME,
                      0, &profile);
    if (r < 0)
        return r;
    for (size_t i = 0; i < ARRAY_SIZE(filters); i++)
        add_choices(json_set(choices, filters[i], json_new_array()), profile, filters[i]);
    return reply(exchange, choices);
}

#define JSON_TYPE "application/json"

/* A slow query of one kind holds up neither the other kinds nor a page that is opening. */
enum {
    LANE_OPENING,
    LANE_CHART,
    LANE_PROFILE,
    LANE_OTHER
};

const struct route site_routes[] = {
    {"/", "text/html; charset=utf-8", LANE_OPENING, answer_page},
    {"/source", JSON_TYPE, LANE_OPENING, answer_source},
    {"/chart", JSON_TYPE, LANE_CHART, answer_chart},
    {"/profile", JSON_TYPE, LANE_PROFILE, answer_profile},
    {"/choices", JSON_TYPE, LANE_OTHER, answer_choices},
    {"/findings", JSON_TYPE, LANE_OTHER, answer_findings},
    {"/lines", JSON_TYPE, LANE_OTHER, answer_lines},
    {"/download", "application/octet-stream", LANE_OTHER, answer_download},
    {0},
};
