#include "export/paths.h"

#include "base/text.h"
#include "export/marks.h"

#include <string.h>

void paths_done(struct paths *paths)
{
    intern_done(&paths->labels);
    intern_done(&paths->list);
}

static uint32_t add_label(struct paths *paths, enum frame_kind kind, const char *name,
                          const char *binary)
{
    _cleanup_(buffer_done) struct buffer label = {0};
    const char *bytes;

    paths->labeller(&label, kind, *name ? name : MARK_UNKNOWN, binary);
    bytes = buffer_text(&label);
    return intern_add(&paths->labels, bytes, label.size);
}

static enum frame_kind kind_of(const struct profile_function *function)
{
    if (function->kernel)
        return FRAME_KERNEL;
    if (!function->named)
        return FRAME_UNNAMED;
    if (function->language)
        return (enum frame_kind)(FRAME_PYTHON + function->language - LANGUAGE_PYTHON);
    return function->jit ? FRAME_JIT : FRAME_USER;
}

static uint32_t *label_functions(struct paths *paths, const struct profile *profile)
{
    uint32_t *labels = xcalloc(profile->functions.count, sizeof(*labels));

    for (size_t i = 0; i < profile->functions.count; i++) {
        const struct profile_function *function = &profile->functions.items[i];

        labels[i] = add_label(paths, kind_of(function), function->name, function->binary);
    }
    return labels;
}

static uint32_t *label_threads(struct paths *paths, const struct profile *profile)
{
    uint32_t *labels = xcalloc(profile->contexts.count, sizeof(*labels));

    for (size_t i = 0; i < profile->contexts.count; i++)
        labels[i] = add_label(paths, FRAME_THREAD, profile->contexts.items[i].thread, "");
    return labels;
}

static uint32_t label_root(struct paths *paths, const struct profile_context *context)
{
    return add_label(paths, FRAME_THREAD,
                     paths->root == PATH_ROOT_WAIT ? context->wait : mark_waker(context), "");
}

static uint32_t label_wait(struct paths *paths, const struct profile_context *context)
{
    char name[32];

    return add_label(paths, FRAME_WAIT, text_format(name, sizeof(name), "[%s]", context->wait), "");
}

uint32_t *paths_add_profile(struct paths *paths, const struct profile *profile)
{
    _cleanup_free_ uint32_t *functions = label_functions(paths, profile);
    _cleanup_free_ uint32_t *threads = label_threads(paths, profile);
    _cleanup_(array_done) ARRAY(uint32_t) path = {0};
    uint32_t *numbers = xcalloc(profile->rows.count, sizeof(*numbers));

    for (size_t i = 0; i < profile->rows.count; i++) {
        const struct profile_row *row = &profile->rows.items[i];
        const struct profile_stack *stack = &profile->stacks.items[row->stack];
        const struct profile_context *context = &profile->contexts.items[row->context];

        path.count = 0;
        if (paths->root != PATH_ROOT_THREAD)
            array_push(&path, label_root(paths, context));
        array_push(&path, threads[row->context]);
        if (stack->truncated)
            array_push(&path, add_label(paths, FRAME_TRUNCATED, MARK_TRUNCATED, ""));
        for (uint32_t at = stack->depth; at-- > 0;)
            array_push(&path, functions[profile->frames.items[stack->frames[at]].function]);
        if (paths->ends_with_wait && context->is_wait && *context->wait)
            array_push(&path, label_wait(paths, context));
        numbers[i] = intern_add(&paths->list, path.items, path.count * sizeof(uint32_t));
    }
    return numbers;
}

static int compare_labels(const struct intern *labels, uint32_t a, uint32_t b)
{
    size_t size_a = intern_size(labels, a), size_b = intern_size(labels, b);
    int order = memcmp(intern_data(labels, a), intern_data(labels, b), MIN(size_a, size_b));

    return order ? order : COMPARE(size_a, size_b);
}

static int compare_paths(const void *left, const void *right, void *context)
{
    const struct paths *paths = context;
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    const uint32_t *labels_a = intern_data(&paths->list, a);
    const uint32_t *labels_b = intern_data(&paths->list, b);
    size_t depth_a = paths_depth(paths, a), depth_b = paths_depth(paths, b);

    for (size_t i = 0; i < MIN(depth_a, depth_b); i++)
        if (labels_a[i] != labels_b[i])
            return compare_labels(&paths->labels, labels_a[i], labels_b[i]);
    return COMPARE(depth_a, depth_b);
}

uint32_t *paths_sort(const struct paths *paths)
{
    uint32_t count = intern_count(&paths->list);
    uint32_t *order = xcalloc(count, sizeof(*order));

    for (uint32_t i = 0; i < count; i++)
        order[i] = i;
    qsort_r(order, count, sizeof(*order), compare_paths, (void *)paths);
    return order;
}
