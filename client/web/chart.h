/* The timeline and the heat map of the served page. Any thread. */
#pragma once

#include "base/json.h"
#include "web/site.h"

/* Sets the members of a Chart of page/data.d.ts, but for the layers' colours. */
int chart_set_json(json_object *chart, const struct question *question, bool is_heat_map);
