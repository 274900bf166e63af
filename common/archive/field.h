/*
 * 32 bits that every sample of a block has in one place, and whose meaning is not known here: a
 * CPU, half of a period or of a cgroup id, the kind of a wait. All zeros is empty. One thread.
 */
#pragma once

#include "archive/stack_tree.h"

struct field {
    uint32_t constant;
    ARRAY(uint32_t) values; /* empty while all are the constant */
};

static inline uint32_t field_at(const struct field *field, size_t sample)
{
    return field->values.count ? field->values.items[sample] : field->constant;
}

/* Samples come in order. */
void field_add(struct field *field, size_t sample, uint32_t value);

/* What a field is predicted from. */
struct field_context {
    struct sample_stacks samples;
    size_t n_stacks;
    const struct field *earlier;
    size_t n_earlier;
};

/* Tries several ways to predict the values, and appends the shortest. */
void field_write(const struct field *field, const struct field_context *context,
                 struct column_writer *shape, struct buffer *out);

/* False if it is malformed. */
bool field_read(struct field *field, const struct field_context *context,
                struct column_reader *shape, struct cursor *in);
