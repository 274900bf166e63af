/*
 * What was wrong with the input, kept until it is known whether anything could be read: then it is
 * either a few warnings or the one error. Any thread.
 */
#pragma once

#include "base/thread.h"

#define PROBLEMS_SHOWN_MAX 5

/* Initialize `lock`, and leave the rest zero. */
struct problems {
    pthread_mutex_t lock;
    uint32_t count, damaged;
    char *texts[PROBLEMS_SHOWN_MAX];
};

void problems_done(struct problems *problems);

/* Forgets those that came after the first COUNT, while no thread adds any. */
void problems_keep_first(struct problems *problems, uint32_t count);

/* Part of the file NAME is left out, because of WHY. */
void problems_add_damage(struct problems *problems, const char *name, const char *why);

/* The file holds something that is not supported. Repeats are dropped. */
void problems_add_limit(struct problems *problems, const char *name, const char *what);

/* Fails with the first, for when no sample could be read. 0 if there is none. */
int problems_fail(const struct problems *problems);

/* Logs the texts, and forgets them. The count of damage stays. */
void problems_warn(struct problems *problems);
