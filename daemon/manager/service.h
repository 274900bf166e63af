/* What the daemon owes a service manager. Without systemd all of it does nothing. Control thread.
 */
#pragma once

#include "manager/registry.h"

/* Sends the log to the journal, with priorities, if that is where standard error leads. */
void service_log_to_journal(void);

struct service;

/* Says that the daemon is ready, and feeds the watchdog for as long as REGISTRY's threads work. */
struct service *service_ready(struct event_base *base, const struct registry *registry);

/* Brings the line in `systemctl status` up to date. */
void service_update(struct service *service);

/* Says that the daemon is stopping. Takes NULL. */
void service_free(struct service *service);
