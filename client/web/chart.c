#include "web/chart.h"

#include "base/error.h"
#include "base/text.h"
#include "query/estimate.h"
#include "web/flame.h"

/* As many as the style sheet has colours for. */
#define LAYERS_MAX 6
#define HEAT_STEP_NS (20 * NS_PER_MS)
#define HEAT_LENGTH_MAX_NS (11 * NS_PER_MIN)

struct layer {
    const char *name;
    uint64_t weight;
};

/* A profile has only one of the two dimensions. */
static const char *name_in(const struct profile *profile, const struct profile_row *row)
{
    const struct profile_context *context =
        profile->contexts.count ? &profile->contexts.items[row->context] : NULL;

    return !context ? "" : *context->process ? context->process : context->wait;
}

static int compare_layers(const void *left, const void *right)
{
    const struct layer *a = left, *b = right;

    return COMPARE(b->weight, a->weight) ?: strcmp(a->name, b->name);
}

static void find_heaviest(const struct profile *profile, struct intern *heaviest)
{
    _cleanup_(array_done) ARRAY(struct layer) layers = {0};
    _cleanup_(intern_done) struct intern names = {0};

    array_for_each (row, &profile->rows) {
        const char *name = name_in(profile, row);
        uint32_t number = intern_add_text(&names, name);

        if (number >= layers.count)
            array_push(&layers, (struct layer){name, 0});
        layers.items[number].weight += row->weight;
    }
    array_sort(&layers, compare_layers);
    array_for_each (layer, &layers)
        if (*layer->name && intern_count(heaviest) < LAYERS_MAX)
            intern_add_text(heaviest, layer->name);
}

/* The last layer, which has no name, is all the rest. */
static void add_layers(json_object *layers, const struct profile *profile)
{
    _cleanup_(intern_done) struct intern names = {0};
    _cleanup_free_ uint64_t *weights = xcalloc(profile->bucket_count, sizeof(*weights));

    find_heaviest(profile, &names);
    intern_add_text(&names, "");
    for (uint32_t number = 0; number < intern_count(&names); number++) {
        _cleanup_free_ char *printable = text_printable(intern_data(&names, number));
        json_object *layer = json_append(layers, json_new_object());
        json_object *rates = json_set(layer, "rates", json_new_array());

        json_set_text(layer, "name", printable);
        memset(weights, 0, profile->bucket_count * sizeof(*weights));
        array_for_each (row, &profile->rows) {
            const char *name = name_in(profile, row);

            if (MIN(intern_find(&names, name, strlen(name)), intern_count(&names) - 1) == number)
                weights[row->bucket] += row->bucket_weight;
        }
        for (uint32_t bucket = 0; bucket < profile->bucket_count; bucket++)
            json_append(rates, json_object_new_double(
                                   measure_over(measure_of(profile), weights[bucket],
                                                bucket_recorded_ns(profile, bucket, true))));
    }
}

int chart_set_json(json_object *chart, const struct question *question, bool is_heat_map)
{
    uint64_t length_ns = (uint64_t)(question->times.end_ns - question->times.start_ns);
    uint64_t step_ns = is_heat_map ? HEAT_STEP_NS : flame_step_for(length_ns);
    _cleanup_(profile_freep) struct profile *profile = NULL;
    struct selection selection = question->selection;
    unsigned by = selection.waits.time == TIME_CPU ? PROFILE_BY_PROCESS_NAME : PROFILE_BY_WAIT;
    int r;

    if (is_heat_map && length_ns > HEAT_LENGTH_MAX_NS)
        return fail(-EUSAGE, "that is too long for a heat map; zoom in");
    selection.window.may_be_empty = true;
    r = query_estimate(&selection, step_ns, &profile);
    json_set_bool(chart, "estimated", r > 0);
    if (r == 0)
        r = run_query(&selection, PROFILE_NO_FRAMES | (is_heat_map ? 0 : by), step_ns, &profile);
    if (r < 0)
        return r;
    flame_set_time(json_set(chart, "time", json_new_object()), profile);
    flame_set_unit(chart, profile);
    add_layers(json_set(chart, "layers", json_new_array()), profile);
    return 0;
}
