#include "made_profile.h"

#include "base/text.h"

static int64_t wall_at(uint32_t second)
{
    return MADE_START_NS + second * (int64_t)NS_PER_SEC;
}

struct profile *made_profile(uint32_t seconds)
{
    struct profile *profile = xnew(struct profile);

    profile->coverage.start_ns = profile->bucket_origin_ns = wall_at(0);
    profile->coverage.end_ns = wall_at(seconds);
    profile->coverage.recorded_ns = seconds * NS_PER_SEC;
    array_push(&profile->coverage.recorded.list, (struct wall_range){wall_at(0), wall_at(seconds)});
    profile->step_ns = NS_PER_SEC;
    profile->bucket_count = seconds;
    array_push(&profile->events, (struct profile_event){.name = "cpu-clock", .has_cpu_time = true});
    profile->event = profile->events.items;
    array_push(&profile->binaries, (struct profile_binary){.path = "/bin/app", .name = "app"});
    array_push(&profile->binaries,
               (struct profile_binary){.path = "/lib/lib.so", .name = "lib.so"});
    array_push(&profile->binaries, (struct profile_binary){.path = "[kernel]", .name = "[kernel]"});
    return profile;
}

static const void *keep(struct profile *profile, const void *data, size_t size)
{
    return intern_data(&profile->texts, intern_add(&profile->texts, data, size));
}

static enum language language_of(const char *name)
{
    for (enum language language = LANGUAGE_PYTHON; language < LANGUAGE_COUNT; language++) {
        const char *rest = text_after_prefix(name, language_name(language));

        if (rest && *rest == '.')
            return language;
    }
    return LANGUAGE_NONE;
}

static uint32_t frame_named(struct profile *profile, const char *word)
{
    uint32_t binary = text_after_prefix(word, "k:") ? 2 : text_after_prefix(word, "l:") ? 1 : 0;
    const char *name = keep(profile, word, strlen(word));
    uint32_t index = 0;

    name += binary ? 2 : 0;
    while (index < profile->functions.count && profile->functions.items[index].name != name)
        index++;
    if (index == profile->functions.count) {
        array_push(&profile->functions,
                   (struct profile_function){.name = name,
                                             .binary = profile->binaries.items[binary].name,
                                             .kernel = binary == 2,
                                             .language = language_of(name),
                                             .named = !strstr(name, "+0x")});
        array_push(&profile->frames,
                   (struct profile_frame){.function = index, .binary = binary, .file = ""});
    }
    return index;
}

static uint32_t context_named(struct profile *profile, const char *word)
{
    const char *name = keep(profile, word, strlen(word));
    uint32_t index = 0;

    while (index < profile->contexts.count && profile->contexts.items[index].thread != name)
        index++;
    if (index == profile->contexts.count)
        array_push(&profile->contexts,
                   (struct profile_context){-1, -1, -1, name, name, "", "", "", "", NULL, "",
                                            .wait = "", .waker = "", .waker_pid = -1});
    return index;
}

static struct profile_stack stack_from(struct profile *profile, char *words)
{
    _cleanup_(array_done) ARRAY(uint32_t) frames = {0};
    struct profile_stack stack = {.truncated = text_after_prefix(words, "[truncated]\t")};

    if (stack.truncated)
        strsep(&words, "\t");
    for (char *tab; (tab = strrchr(words, '\t')); *tab = '\0')
        array_push(&frames, frame_named(profile, tab + 1));
    array_push(&frames, frame_named(profile, words));
    stack.depth = (uint32_t)frames.count;
    stack.frames = keep(profile, frames.items, frames.count * sizeof(uint32_t));
    return stack;
}

void made_row(struct profile *profile, uint32_t second, const char *path, uint64_t samples)
{
    _cleanup_free_ char *copy = xstrdup(path);
    struct coverage *coverage = &profile->coverage;
    char *words = copy;
    uint32_t context = context_named(profile, strsep(&words, "\t"));
    struct profile_stack stack = stack_from(profile, words);
    uint64_t ns = samples * MADE_PERIOD_NS;

    array_push(&profile->rows, (struct profile_row){(uint32_t)profile->stacks.count, context,
                                                    second, samples, ns, ns, ns});
    array_push(&profile->stacks, stack);
    profile->events.items[0].samples = coverage->samples += samples;
    coverage->period = coverage->weight += ns;
    coverage->truncated += stack.truncated ? samples : 0;
    coverage->frames += samples * stack.depth;
}

void made_gap(struct profile *profile, uint32_t from_second, uint32_t to_second)
{
    struct coverage *coverage = &profile->coverage;
    struct span span = {.anchor.wall_offset_ns = MADE_START_NS,
                        .start_ns = from_second * NS_PER_SEC,
                        .end_ns = to_second * NS_PER_SEC};

    array_push(&coverage->gaps.list, (struct gap){span, GAP_DAEMON_DOWN, CPU_ANY, 0});
    array_last(&coverage->recorded.list)->end_ns = wall_at(from_second);
    array_push(&coverage->recorded.list, (struct wall_range){wall_at(to_second), coverage->end_ns});
    coverage->recorded_ns -= span.end_ns - span.start_ns;
}
