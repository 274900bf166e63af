/* Finds a service's greatest change, and the function, waker and build behind it. Any thread. */
#pragma once

#include "why/finding.h"
#include "why/observations.h"

/* False if nothing rose. */
bool explain_group(const struct observations *observations, const struct observed_group *group,
                   struct finding *ret);

void finding_done(struct finding *finding);
