/* The S3 destination: segments, their tables, incidents and symbols. */
#pragma once

#include "destination.h"

int bucket_new(const struct shipment *shipment, struct destination **ret);
