/* The findings of `why`, in plain sentences. Any thread. */
#pragma once

#include "views/summary.h"
#include "why/why.h"

/* Adds the window, the base, gaps and notes. */
void why_summarise(struct summary *summary, const struct why *why);

/* SOURCE is the words that select the same data again, less the window and any --comm. */
void why_print(const struct why *why, const char *source, const struct terminal *terminal);

/* The caller frees it. */
json_object *why_to_json(const struct why *why, const char *source);
