#include "commands/diagnosis.h"

#include "base/error.h"
#include "base/kernel_support.h"
#include "base/text.h"
#include "base/units.h"

#include <inttypes.h>

#define ROOM_WANTED (256 * MiB)
#define LOSS_WORTH_A_WARNING 1000 /* one in this many samples */

#define find(diagnosis, subject, severity, ...) \
    array_push(&(diagnosis)->findings, (struct finding){subject, severity, xasprintf(__VA_ARGS__)})

static void check_kernel(const struct host_state *host, struct diagnosis *diagnosis)
{
    if (host->paranoid == SYSCTL_ABSENT)
        find(diagnosis, "kernel", SEVERITY_FAILURE,
             "Linux %s shows no perf events; boot a kernel built with CONFIG_PERF_EVENTS, and "
             "check that /proc/sys is visible",
             host->kernel_release);
    else if (kernel_check_release(host->kernel_release) < 0)
        find(diagnosis, "kernel", SEVERITY_FAILURE, "%s", error_text(-EUSAGE));
    else if (!host->status && host->refused_call)
        find(diagnosis, "kernel", SEVERITY_FAILURE, "%s", host->refused_call);
    else
        find(diagnosis, "kernel", SEVERITY_OK, "Linux %s, with perf events", host->kernel_release);

    if (host->kptr_restrict >= 2)
        find(diagnosis, "kernel-names", SEVERITY_WARNING,
             "kernel.kptr_restrict is %lld, so kernel frames have no names and idle CPUs cannot be "
             "told from busy ones; run 'sysctl kernel.kptr_restrict=1'",
             host->kptr_restrict);
    if (!host->has_cgroup2)
        find(diagnosis, "cgroups", SEVERITY_WARNING,
             "no cgroup2 file system is mounted, so samples have no unit or container; mount one "
             "at /sys/fs/cgroup");
}

static bool daemon_holds(const struct host_state *host, const char *capability)
{
    json_object *names = json_get(host->status, "capabilities", json_type_array);

    for (size_t i = 0; i < json_count(names); i++)
        if (strcasecmp(json_object_get_string(json_object_array_get_idx(names, i)), capability) ==
            0)
            return true;
    return false;
}

static void check_own_permission(const struct host_state *host, struct diagnosis *diagnosis)
{
    if (host->own_probe == 0)
        find(diagnosis, "permission", SEVERITY_OK, "this user may sample every CPU");
    else if (host->own_probe == -EACCES)
        find(diagnosis, "permission", SEVERITY_WARNING,
             "this user may not sample, as kernel.perf_event_paranoid is %lld; use the service, "
             "or run perfcompd as root or with %s",
             host->paranoid, host->paranoid > 2 ? "CAP_SYS_ADMIN" : "CAP_PERFMON");
    else
        find(diagnosis, "permission", SEVERITY_FAILURE,
             "perf_event_open fails here: %s; allow it in the container's system-call filter",
             strerror(-host->own_probe));
}

static void check_daemon_permission(const struct host_state *host, struct diagnosis *diagnosis)
{
    bool is_admin = daemon_holds(host, "CAP_SYS_ADMIN");
    bool is_allowed = json_get_bool(host->status, "may_sample");

    if (!is_admin && host->paranoid > 2)
        find(diagnosis, "permission", SEVERITY_FAILURE,
             "kernel.perf_event_paranoid is %lld, which demands CAP_SYS_ADMIN, and perfcompd lacks "
             "it; run 'sysctl kernel.perf_event_paranoid=2', or restart the service",
             host->paranoid);
    else if (!is_admin && host->paranoid > 0 && !daemon_holds(host, "CAP_PERFMON"))
        find(diagnosis, "permission", SEVERITY_FAILURE,
             "kernel.perf_event_paranoid is %lld, which demands CAP_PERFMON, and perfcompd lacks "
             "it; use the service, or run perfcompd as root",
             host->paranoid);
    else if (!is_allowed)
        find(diagnosis, "permission", SEVERITY_FAILURE,
             "perf_event_open failed when perfcompd started; allow it in the system-call filter of "
             "the unit or container, and restart");
    else if (is_admin && host->paranoid > 2)
        find(diagnosis, "permission", SEVERITY_OK,
             "perfcompd may sample, and keeps CAP_SYS_ADMIN as kernel.perf_event_paranoid is %lld; "
             "at 2 it would give that up",
             host->paranoid);
    else
        find(diagnosis, "permission", SEVERITY_OK, "perfcompd may sample every CPU");
}

static void check_capabilities(const struct host_state *host, struct diagnosis *diagnosis)
{
    static const struct {
        const char *name, *stand_in, *loss;
    } needs[] = {
        {"CAP_SYSLOG", "", "kernel frames have no names"},
        {"CAP_SYS_PTRACE", "", "other users' running processes have no stacks or names"},
        {"CAP_DAC_READ_SEARCH", "",
         "binaries that are not readable by all have no stacks or names"},
        {"CAP_CHECKPOINT_RESTORE", "CAP_SYS_ADMIN", "deleted binaries have no stacks or names"},
        {"CAP_IPC_LOCK", "", "rings may be made smaller, and samples lost"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(needs); i++)
        if (!daemon_holds(host, needs[i].name) && !daemon_holds(host, needs[i].stand_in))
            find(diagnosis, "capabilities", SEVERITY_WARNING,
                 "perfcompd lacks %s, so %s; grant it, as the shipped service does", needs[i].name,
                 needs[i].loss);
}

static void check_limits(const struct host_state *host, struct diagnosis *diagnosis)
{
    const char *counters = host->hardware_probe == 0 ? "; hardware events work"
                           : host->own_probe == 0    ? "; no hardware events, only software ones"
                                                     : "";

    if (host->max_sample_rate != SYSCTL_ABSENT)
        find(diagnosis, "limits", SEVERITY_OK, "up to %lld samples a second on each CPU%s",
             host->max_sample_rate, counters);
}

static void check_store(const struct host_state *host, struct diagnosis *diagnosis)
{
    uint64_t keep_free =
        json_get_uint(json_get(host->status, "disk", json_type_object), "keep_free");
    struct short_text free_size = format_size(host->store_free_bytes);

    if (host->store_error == -ENOENT)
        find(diagnosis, "store", SEVERITY_WARNING,
             "%s does not exist; perfcompd makes it when it records", host->store);
    else if (host->store_error < 0)
        find(diagnosis, "store", SEVERITY_FAILURE,
             "cannot read %s: %s; run as root, or join the group perfcomp and log in again",
             host->store, strerror(-host->store_error));
    else if (!host->store_free_bytes)
        find(diagnosis, "store", SEVERITY_FAILURE, "the disk of %s is full; free some space",
             host->store);
    else if (host->store_free_bytes < keep_free)
        find(diagnosis, "store", SEVERITY_WARNING,
             "%s has %s free, and keep-free is %s, so it cannot grow; free some space, or lower "
             "keep-free",
             host->store, free_size.text, format_size(keep_free).text);
    else if (host->store_free_bytes - keep_free < ROOM_WANTED)
        find(diagnosis, "store", SEVERITY_WARNING,
             "%s has only %s free, so the history will be short; free some space", host->store,
             free_size.text);
    else
        find(diagnosis, "store", SEVERITY_OK, "%s has %s free", host->store, free_size.text);
}

/* Returns whether it should be recording. */
static bool check_session(const json_object *session, struct diagnosis *diagnosis)
{
    const char *name = json_get_text(session, "name"), *state = json_get_text(session, "state");
    const char *reason = json_get_text(session, "reason");
    uint64_t lost = json_get_uint(session, "lost");

    if (!state || streq(state, "stopped"))
        return false;
    if (!streq(state, "running"))
        find(diagnosis, "sessions", SEVERITY_FAILURE, "%s has %s: %s", name, state, reason);
    else if (reason && reason[0])
        find(diagnosis, "sessions", SEVERITY_WARNING, "%s: %s", name, reason);
    else if (lost > json_get_uint(session, "samples") / LOSS_WORTH_A_WARNING)
        find(diagnosis, "sessions", SEVERITY_WARNING,
             "%s has lost %s samples; 'perfctl list %s' gives the causes: for ring-overflow raise "
             "ring-size, and for queue-full sample less often",
             name, format_count(lost).text, name);
    else if (json_get_uint(session, "throttles") > 0)
        find(diagnosis, "sessions", SEVERITY_WARNING,
             "the kernel has throttled %s; sample less often, or raise "
             "kernel.perf_event_max_sample_rate",
             name);
    else
        find(diagnosis, "sessions", SEVERITY_OK, "%s is recording", name);
    return true;
}

static void check_recording(const json_object *status, struct diagnosis *diagnosis)
{
    json_object *sessions = json_get(status, "sessions", json_type_array);
    json_object *warnings = json_get(status, "warnings", json_type_array);
    bool any = false;

    for (size_t i = 0; i < json_count(sessions); i++)
        any |= check_session(json_object_array_get_idx(sessions, i), diagnosis);
    if (!any)
        find(diagnosis, "sessions", SEVERITY_WARNING, "nothing is recording; run 'perfctl start'");
    for (size_t i = 0; i < json_count(warnings); i++)
        find(diagnosis, "recording", SEVERITY_WARNING, "%s",
             json_object_get_string(json_object_array_get_idx(warnings, i)));
}

void diagnose(const struct host_state *host, struct diagnosis *ret)
{
    check_kernel(host, ret);
    if (host->status) {
        find(ret, "daemon", SEVERITY_OK, "perfcompd %s answers, with pid %" PRId64,
             json_get_text(host->status, "version"), json_get_int(host->status, "pid"));
        check_daemon_permission(host, ret);
        check_capabilities(host, ret);
    } else {
        find(ret, "daemon", SEVERITY_FAILURE, "%s", host->status_error);
        check_own_permission(host, ret);
    }
    check_limits(host, ret);
    check_store(host, ret);
    if (host->status)
        check_recording(host->status, ret);
}

void diagnosis_done(struct diagnosis *diagnosis)
{
    array_for_each (finding, &diagnosis->findings)
        free(finding->text);
    array_free(&diagnosis->findings);
}
