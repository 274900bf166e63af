#include "manager/service.h"

#include "base/log.h"
#include "base/text.h"
#include "kernel/loop.h"
#include "manager/status.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#define SD_JOURNAL_SUPPRESS_LOCATION
#include <systemd/sd-journal.h>

struct service {
    const struct registry *registry;
    char *status_line;
    struct event *watchdog;
    uint64_t watchdog_ns;
};

static void to_journal(int priority, const char *line)
{
    (void)sd_journal_send("MESSAGE=%s", line, "PRIORITY=%d", priority,
                          "SYSLOG_IDENTIFIER=perfcompd", NULL);
}

void service_log_to_journal(void)
{
    const char *journal = getenv("JOURNAL_STREAM");
    struct stat file;
    char ours[48];

    /* The variable is inherited by programs whose output leads elsewhere. */
    if (journal && fstat(STDERR_FILENO, &file) == 0 &&
        streq(journal, text_format(ours, sizeof(ours), "%ju:%ju", (uintmax_t)file.st_dev,
                                   (uintmax_t)file.st_ino)))
        log_set_sink(to_journal);
}

static char *describe_sessions(const struct registry *registry)
{
    struct buffer line = {0};

    array_for_each (managed, &registry->sessions) {
        struct session_status status;

        managed_session_get_status(*managed, &status);
        if ((*managed)->session || managed_session_has_failed(*managed))
            buffer_printf(&line, "%s%s %s", line.size ? ", " : "Sessions: ", (*managed)->name,
                          status_state_name(*managed, &status));
    }
    if (line.size == 0)
        buffer_append_text(&line, "Not recording; 'perfctl start' begins");
    return buffer_take_text(&line);
}

void service_update(struct service *service)
{
    _cleanup_free_ char *line = describe_sessions(service->registry);

    if (service->status_line && streq(line, service->status_line))
        return;
    (void)sd_notifyf(0, "STATUS=%s", line);
    free(service->status_line);
    service->status_line = take_ptr(&line);
}

/* The name of a session whose threads are stuck, or NULL. */
static const char *find_stuck_session(const struct registry *registry, uint64_t patience_ns)
{
    array_for_each (managed, &registry->sessions)
        if ((*managed)->session && !session_is_healthy((*managed)->session, patience_ns))
            return (*managed)->name;
    return NULL;
}

static void feed_watchdog(void *argument)
{
    const struct service *service = argument;
    uint64_t patience_ns = service->watchdog_ns;
    const char *stuck = find_stuck_session(service->registry, patience_ns);

    if (stuck)
        log_error("session %s is stuck; unless it recovers, systemd restarts perfcompd", stuck);
    else if (!recorder_is_healthy(service->registry->recorder, patience_ns))
        log_error("the tracker is stuck; unless it recovers, systemd restarts perfcompd");
    else
        (void)sd_notify(0, "WATCHDOG=1");
    loop_timer_set(service->watchdog, service->watchdog_ns / 4);
}

struct service *service_ready(struct event_base *base, const struct registry *registry)
{
    struct service *service = xnew(struct service);
    uint64_t watchdog_us;

    service->registry = registry;
    service_update(service);
    (void)sd_notify(0, "READY=1");
    if (sd_watchdog_enabled(0, &watchdog_us) > 0) {
        service->watchdog_ns = watchdog_us * NS_PER_US;
        service->watchdog = loop_timer(base, feed_watchdog, service);
        feed_watchdog(service);
    }
    return service;
}

void service_free(struct service *service)
{
    if (!service)
        return;
    (void)sd_notify(0, "STOPPING=1\nSTATUS=Sealing the open segments");
    loop_event_free(service->watchdog);
    free(service->status_line);
    free(service);
}
