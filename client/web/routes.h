/* The served page, and the answers to its requests. page/data.d.ts describes them. */
#pragma once

#include "web/site.h"

/* Their context is a struct site. */
extern const struct route site_routes[];
