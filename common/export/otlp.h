/* Profiles as OpenTelemetry's ExportProfilesServiceRequest, not compressed. Any thread. */
#pragma once

#include "base/buffer.h"
#include "query/profile.h"

/* Rows of one service instance, by index. There is at least one. */
struct otlp_resource {
    const uint32_t *rows;
    size_t row_count;
};

struct otlp_options {
    int64_t time_ns;
    uint64_t duration_ns;
    const char *session; /* for a profile that does not tell it; may be NULL */
    uint32_t max_depth;  /* if not 0, deeper stacks lose their outer frames, and are marked */
};

/* Appends one request. Each dimension that the profile has becomes an attribute. */
void otlp_encode(const struct profile *profile, const struct otlp_options *options,
                 const struct otlp_resource *resources, size_t count, struct buffer *out);

/* The same for all of a profile and its window, with a resource for each service instance. */
void otlp_encode_all(const struct profile *profile, struct buffer *out);
