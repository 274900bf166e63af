/*
 * Keeps one destination up to date: what to send next, when to try again, and what to tell the
 * operator. One thread.
 */
#pragma once

#include "destination.h"

struct uploader;

/* It takes over DESTINATION, also when it fails. */
int uploader_new(const struct shipment *shipment, struct destination *destination,
                 struct uploader **ret);
void uploader_free(struct uploader *uploader);
DEFINE_CLEANUP(struct uploader *, uploader_free)

/* Follows the store until rate_limit_stop(). */
void uploader_follow(struct uploader *uploader);

/* Sends what the store holds now. False, with the reason logged, if anything was left behind. */
bool uploader_catch_up(struct uploader *uploader);
