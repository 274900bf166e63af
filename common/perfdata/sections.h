/* Makes sense of the feature sections that reading needs. Part of recording_open(). */
#pragma once

#include "perfdata/recording.h"

/* A section that breaks its layout is noted as damage, and emptied. */
void sections_interpret(struct recording *recording);
