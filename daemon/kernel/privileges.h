/* The process's own rights and limits. Change them only before there are threads. */
#pragma once

#include "base/json.h"

#include <sys/types.h>

/* Gives up CAP_SYS_ADMIN for good, unless this kernel lets nobody profile without it. */
void privileges_drop_admin(void);

/* The capabilities in effect, as an array of names such as "cap_perfmon". */
json_object *privileges_list(void);

/* Whether we may read the mappings of other users' processes. */
bool privileges_may_read_others(void);

/* Run by hand as root, takes GROUP, so that its members can read the store as under systemd. */
void privileges_join(gid_t group);

/* Each session takes a few descriptors for each CPU. */
void privileges_raise_file_limit(void);
