/* The source lines on which functions spent their time, for the page. Any thread. */
#pragma once

#include "base/json.h"
#include "query/profile.h"

/* The SourceLine list of page/data.d.ts. */
json_object *source_lines_json(const struct profile *profile);
