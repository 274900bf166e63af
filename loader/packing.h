/* The loader's other job: it packs one segment for the daemon's packer, replies, and ends. */
#pragma once

#include <stdbool.h>

/* Returns the exit status. Unless IS_URGENT, it runs only on CPU time that nothing else wants. */
int packing_run(bool is_urgent);
