#include "archive/field.h"

/* The commonest values have tokens of their own. */
#define COMMON_MAX 100
#define COMMON_SAMPLES_MIN 4

/* No other way is tried once one takes less than this many bits a sample. */
#define CHEAP_BITS 0.05

#define KEY_BITS 14

/* The guess for a sample's value. Stored. */
enum predictor {
    BY_NOTHING = 0, /* the field is constant */
    BY_SAMPLE = 1,  /* that of the sample before */
    BY_THREAD = 2,  /* that of the thread's last sample */
    BY_STACK = 3,
    BY_KEY = 4,  /* that of the last sample that agreed in another field: a name by its pid */
    BY_COPY = 5, /* another field of the same sample: a wait's length by its period */
    N_PREDICTORS
};

/* A value is coded as 0 if it is the guess, as 1 and up if it is common, or else as a number. */
struct coding {
    enum predictor predictor;
    uint32_t other;     /* field, which is not constant */
    bool as_difference; /* from the guess */
    unsigned shift;     /* of the numbers, whose low bits are all 0 */
    uint32_t n_common, common[COMMON_MAX];
};

struct guesses {
    enum predictor predictor;
    uint32_t *last;
    const uint32_t *sources; /* by sample */
};

static struct guesses guesses_new(const struct coding *coding, const struct field_context *context)
{
    struct guesses guesses = {.predictor = coding->predictor, .sources = context->samples.threads};
    size_t count = 1;

    if (coding->predictor == BY_THREAD) {
        count = context->samples.n_threads;
    } else if (coding->predictor == BY_STACK) {
        count = context->n_stacks;
        guesses.sources = context->samples.stacks;
    } else if (coding->predictor >= BY_KEY) {
        count = 1U << KEY_BITS;
        guesses.sources = context->earlier[coding->other].values.items;
    }
    guesses.last = xcalloc(count, sizeof(*guesses.last));
    return guesses;
}

static void guesses_done(struct guesses *guesses)
{
    free(guesses->last);
}

/* The caller puts the true value in its place. */
static inline uint32_t *guess_for(const struct guesses *guesses, size_t sample)
{
    uint32_t source = guesses->sources[sample];

    if (guesses->predictor == BY_THREAD || guesses->predictor == BY_STACK)
        return &guesses->last[source];
    if (guesses->predictor == BY_KEY)
        return &guesses->last[source * 0x9e3779b1U >> (32 - KEY_BITS)];
    if (guesses->predictor == BY_COPY)
        *guesses->last = source;
    return guesses->last;
}

void field_add(struct field *field, size_t sample, uint32_t value)
{
    if (sample == 0)
        field->constant = value;
    if (!field->values.count && value == field->constant)
        return;
    while (field->values.count < sample)
        array_push(&field->values, field->constant);
    array_push(&field->values, value);
}

static int compare_falling(const void *left, const void *right)
{
    return COMPARE(*(const uint64_t *)right, *(const uint64_t *)left);
}

/* Fills in the common values and the shift, and the place of each common value in PLACES. */
static void survey(const struct field *field, struct coding *coding, struct map *places)
{
    _cleanup_(array_done) ARRAY(uint64_t) ranked = {0};
    _cleanup_(map_done) struct map counts = {0};
    uint32_t bits = 1U << 31, count;

    array_for_each (value, &field->values)
        map_put_number(&counts, *value, map_get_number(&counts, *value, &count) ? count + 1 : 1);
    map_for_each (slot, &counts)
        if (map_get_number(&counts, slot->key, &count) && count >= COMMON_SAMPLES_MIN)
            array_push(&ranked, (uint64_t)count << 32 | slot->key);
    array_sort(&ranked, compare_falling);
    coding->n_common = (uint32_t)MIN(ranked.count, COMMON_MAX);
    for (uint32_t i = 0; i < coding->n_common; i++) {
        coding->common[i] = (uint32_t)ranked.items[i];
        map_put_number(places, coding->common[i], i);
    }
    map_for_each (slot, &counts)
        if (!map_get(places, slot->key))
            bits |= (uint32_t)slot->key;
    coding->shift = (unsigned)__builtin_ctz(bits);
}

/* Sets the other field to that which guesses right most often. False if there is none. */
static bool choose_other(const struct field *field, const struct field_context *context,
                         struct coding *coding)
{
    struct coding trial = *coding;
    size_t most = 0;

    for (trial.other = 0; trial.other < context->n_earlier; trial.other++) {
        _cleanup_(guesses_done) struct guesses guesses = guesses_new(&trial, context);
        size_t right = 0;

        for (size_t i = 0; i < context->earlier[trial.other].values.count; i++) {
            uint32_t *guess = guess_for(&guesses, i);

            right += *guess == field->values.items[i];
            *guess = field->values.items[i];
        }
        if (right > most) {
            most = right;
            coding->other = trial.other;
        }
    }
    return most > 0;
}

struct attempt {
    struct coding coding;
    struct column_writer column;
    double cost;
};

/* Replaces BEST if this is better. */
static void try_coding(const struct field *field, const struct field_context *context,
                       const struct coding *coding, const struct map *places, struct attempt *best)
{
    _cleanup_(guesses_done) struct guesses guesses = guesses_new(coding, context);
    struct attempt attempt = {.coding = *coding};

    for (size_t i = 0; i < field->values.count; i++) {
        uint32_t value = field->values.items[i], *guess = guess_for(&guesses, i), place;
        uint64_t number = value >> coding->shift;

        if (coding->as_difference)
            number = zigzag(number - (*guess >> coding->shift));
        if (value == *guess)
            column_put(&attempt.column, 0);
        else if (map_get_number(places, value, &place))
            column_put(&attempt.column, 1 + place);
        else
            column_put(&attempt.column, 1 + coding->n_common + number);
        *guess = value;
    }
    attempt.cost = column_cost(&attempt.column);
    if (best->coding.predictor != BY_NOTHING && best->cost <= attempt.cost) {
        column_writer_done(&attempt.column);
        return;
    }
    column_writer_done(&best->column);
    *best = attempt;
}

void field_write(const struct field *field, const struct field_context *context,
                 struct column_writer *shape, struct buffer *out)
{
    _cleanup_(map_done) struct map places = {0};
    struct attempt best = {0};
    struct coding coding = {0};

    if (!field->values.count) {
        column_put(shape, BY_NOTHING);
        column_put(shape, field->constant);
        return;
    }
    survey(field, &coding, &places);
    for (coding.predictor = BY_SAMPLE; coding.predictor < N_PREDICTORS; coding.predictor++) {
        if (coding.predictor >= BY_KEY && !choose_other(field, context, &coding))
            continue;
        coding.as_difference = false;
        try_coding(field, context, &coding, &places, &best);
        if (best.cost < CHEAP_BITS * (double)field->values.count)
            break;
        coding.as_difference = true;
        try_coding(field, context, &coding, &places, &best);
    }
    column_put(shape, best.coding.predictor);
    column_put(shape, best.coding.other);
    column_put(shape, best.coding.shift * 2 + best.coding.as_difference);
    column_put(shape, best.coding.n_common);
    for (uint32_t i = 0; i < best.coding.n_common; i++)
        column_put(shape, best.coding.common[i]);
    column_finish(&best.column, out);
}

static bool get_values(struct field *field, const struct field_context *context,
                       const struct coding *coding, struct cursor *in)
{
    _cleanup_(guesses_done) struct guesses guesses = guesses_new(coding, context);
    _cleanup_(column_reader_done) struct column_reader column = column_open(in);

    array_reserve(&field->values, context->samples.count);
    field->values.count = context->samples.count;
    for (size_t i = 0; i < context->samples.count; i++) {
        uint64_t number = column_get(&column);
        uint32_t *guess = guess_for(&guesses, i);

        if (number > coding->n_common) {
            number -= 1 + coding->n_common;
            if (coding->as_difference)
                number = unzigzag(number) + (*guess >> coding->shift);
            *guess = (uint32_t)(number << coding->shift);
        } else if (number) {
            *guess = coding->common[number - 1];
        }
        field->values.items[i] = *guess;
    }
    return column_is_spent(&column);
}

bool field_read(struct field *field, const struct field_context *context,
                struct column_reader *shape, struct cursor *in)
{
    uint64_t predictor = column_get(shape), other, form, n_common;
    struct coding coding;

    field->values.count = 0;
    if (predictor == BY_NOTHING) {
        field->constant = (uint32_t)column_get(shape);
        return true;
    }
    other = column_get(shape);
    form = column_get(shape);
    n_common = column_get(shape);
    if (predictor >= N_PREDICTORS || form / 2 >= 32 || n_common > COMMON_MAX)
        return false;
    if (predictor >= BY_KEY &&
        (other >= context->n_earlier || !context->earlier[other].values.count))
        return false;
    coding = (struct coding){(enum predictor)predictor, (uint32_t)other,    form % 2,
                             (unsigned)(form / 2),      (uint32_t)n_common, {0}};
    for (uint32_t i = 0; i < n_common; i++)
        coding.common[i] = (uint32_t)column_get(shape);
    return get_values(field, context, &coding, in);
}
