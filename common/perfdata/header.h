/* The two ways in which a perf.data describes itself. Part of recording_open(). */
#pragma once

#include "perfdata/recording.h"

/* Fills in the byte order, the events, the feature sections and the first part. */
int header_read(struct recording *recording);
