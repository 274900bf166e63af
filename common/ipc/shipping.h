/*
 * How far perfcomp-ship has come. It keeps a file DESTINATION.json in its state folder, and
 * perfctl reads that, whether the shipper runs or not. Any thread.
 */
#pragma once

#include "base/error.h"
#include "base/json.h"

#define DEFAULT_SHIP_STATE "/var/lib/perfcomp-ship"

#define SHIPPING_DESTINATIONS 3
extern const char *const shipping_destinations[SHIPPING_DESTINATIONS];

/* The first two count what is so now; the others, all that ever happened. */
enum shipping_count {
    SHIPPING_WAITING,
    SHIPPING_SET_ASIDE,
    SHIPPING_SENT,
    SHIPPING_BYTES,
    SHIPPING_EXPIRED,
    SHIPPING_REFUSED,
    SHIPPING_FAILURES,
    SHIPPING_COUNTS,
};

struct shipping_status {
    /* All that was ready by this wall time has been dealt with. */
    int64_t caught_up_ns;
    uint64_t counts[SHIPPING_COUNTS];
    char error[ERROR_TEXT_MAX]; /* why it is behind, or "" */
};

/* FLAG_VALUE, or else PERFCOMP_SHIP_STATE, or else the default. Borrowed. */
const char *shipping_state_folder(const char *flag_value);

int shipping_status_write(int state_fd, const char *destination,
                          const struct shipping_status *status);
void shipping_status_remove(int state_fd, const char *destination);

/* False if nothing is shipped there, or the file cannot be read. */
bool shipping_status_read(const char *folder, const char *destination, struct shipping_status *ret);

/* It keeps growing when the shipper is dead. */
uint64_t shipping_lag_ns(const struct shipping_status *status);

/* For `perfctl status`: a line or two for each destination; and the same as an array. */
void shipping_print(void);
json_object *shipping_json(void);
