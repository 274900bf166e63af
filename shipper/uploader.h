/*
 * Keeps one destination up to date: what to send next, when to try again, and what to tell the
 * operator. One thread.
 */
#pragma once

#include "destination.h"

struct courier;

/* It takes over DESTINATION, also when it fails. */
int courier_new(const struct shipment *shipment, struct destination *destination,
                struct courier **ret);
void courier_free(struct courier *courier);
DEFINE_CLEANUP(struct courier *, courier_free)

/* Follows the store until pace_stop(). */
void courier_follow(struct courier *courier);

/* Sends what the store holds now. False, with the reason logged, if anything was left behind. */
bool courier_catch_up(struct courier *courier);
