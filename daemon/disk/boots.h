/*
 * The age of stored data, without the wall clock. Between two boots only that clock could tell how
 * much time passed, and a host that was off for a month looks just like one whose clock is a month
 * ahead. So that time does not count: the boots that the store has seen are laid end to end, and an
 * age is never more than the true one.
 *
 * The caller locks. All zeros is a store that has seen no other boot.
 */
#pragma once

#include "base/array.h"
#include "base/json.h"
#include "segment/window.h"

/* The oldest is forgotten beyond this, and is then as one never seen. */
#define BOOTS_MAX 1024

struct earlier_boot {
    struct boot_id id;
    int64_t lead_ns; /* what its CLOCK_BOOTTIME would read, less what the present one does */
};

struct boots {
    ARRAY(struct earlier_boot) list;
};

/* How long before NOW THEN was, at least. A boot not seen before is taken to have just ended. */
uint64_t boots_age(struct boots *boots, const struct instant *then, const struct instant *now);

json_object *boots_to_json(const struct boots *boots, const struct instant *now);

/* Goes on from where SAVED left off. What is not understood in it is left out. */
void boots_from_json(struct boots *boots, const json_object *saved, const struct instant *now);

/* These block. A store without the file has seen no boot. SAVED is from boots_to_json(). */
int boots_load(const char *store, struct boots *boots);
int boots_save(const char *store, json_object *saved);
