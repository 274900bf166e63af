/*
 * Keeps one destination up to date: what to send next, when to try again, and what to tell the
 * operator. Each has its own thread, so one that hangs delays no other.
 */
#pragma once

#include "destination.h"

struct uploader;

/* It takes over DESTINATION. *RET needs uploader_finish() also after a failure. */
int uploader_new(struct destination *destination, struct uploader **ret);

/* Follows the store until rate_limit_stop(), or with `once` sends what the store holds now. */
int uploader_start(struct uploader *uploader);

/* Waits for the thread, and frees everything. False if `once` left anything behind. */
bool uploader_finish(struct uploader *uploader);
