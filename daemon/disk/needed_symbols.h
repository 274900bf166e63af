/* Finds the symbols that the store's segments and incidents refer to. Any thread. */
#pragma once

#include "symbols/collector.h"

#include <stdatomic.h>

/* Tells COLLECTOR of each. -ECANCELED once *CANCEL is set. After a failure nothing may go. */
int needed_symbols_find(const char *store, const atomic_bool *cancel,
                        struct symbol_collector *collector);
