/* Why a window has no waits. Any thread. */
#pragma once

#include "store/catalog.h"

/*
 * For a WINDOW that no entry of WAITS meets: -ENODATA with the reason, or -ERANGE if CPU has
 * nothing in it either.
 */
int fail_for_no_waits(const struct catalog *cpu, const struct catalog *waits,
                      const struct window *window);
