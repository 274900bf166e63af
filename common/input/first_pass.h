/*
 * The first pass over a source: its context, and for a file of perf's its times and losses. For the
 * thread that opens the source.
 */
#pragma once

#include "input/source.h"

int survey_source(struct source *source, const struct source_environment *environment);
