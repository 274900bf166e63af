/* Finds what the bucket should hold, and lists it in the upload log. One thread. */
#pragma once

#include "destination.h"
#include "inventory.h"

#define KEY_SEGMENT "segment/"   /* SESSION/STEM */
#define KEY_TABLE "table/"       /* SESSION/STEM */
#define KEY_INCIDENT "incident/" /* STEM */
#define KEY_SYMBOLS "symbols/"   /* the path in the symbol store */

/* All zeros has seen nothing. */
struct bucket_scan {
    struct inventory inventory;
    uint64_t incidents_stamp;
    uint64_t symbols_due_ns; /* monotonic */
};

int bucket_scan(struct bucket_scan *scan, const struct shipment *shipment,
                struct upload_log *upload_log);
