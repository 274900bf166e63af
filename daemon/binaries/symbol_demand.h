/*
 * Which of a binary's symbols are worth saving. A program that runs once, for a moment, needs a few
 * of its functions: so the offsets that samples reach are gathered, and its entry in the store
 * grows with them. It is saved in full once that is cheaper, or the binary has proved to last. Any
 * thread.
 */
#pragma once

#include "binaries/binary.h"
#include "symbols/save.h"

/* False if none of OFFSETS is new. */
bool symbol_demand_add(struct binary *binary, const uint64_t *offsets, size_t count);

/* For an identified binary, just before saving. False if all functions are to be saved. */
bool symbol_demand_take(struct binary *binary, struct sampled_offsets *ret);

/* Afterwards, from the one thread that saves. */
void symbol_demand_settle(struct binary *binary, const struct symbols_saved *saved);
