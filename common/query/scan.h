/*
 * Counts the files of a plan on several threads. Each worker takes a file of its own while there
 * are any, and then helps with those that are left, so few files are open at a time.
 */
#pragma once

#include "query/counter.h"

int scan_run(const struct scan_task *task);
