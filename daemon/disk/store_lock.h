/* One daemon to a store. */
#pragma once

/*
 * Blocks. Makes STORE and locks it, unless *LOCK_FD, which begins as -1, still locks it: people may
 * delete the store at any time. -EBUSY if another daemon has it.
 */
int store_lock(const char *store, int *lock_fd);
