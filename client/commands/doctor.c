/* Gathers the host's state, turns it into findings with remedies, and prints them. */
#include "commands/doctor.h"

#include "base/error.h"
#include "base/file.h"
#include "base/kernel_support.h"
#include "base/text.h"
#include "base/units.h"
#include "commands/command.h"
#include "perfdata/event_names.h"

#include <inttypes.h>
#include <mntent.h>
#include <sys/statvfs.h>
#include <sys/utsname.h>
#include <unistd.h>

#define TEXT_COLUMN 24
#define ROOM_WANTED (256 * MiB)
#define LOSS_WORTH_A_WARNING 1000 /* one in this many samples */

#define add_finding(diagnosis, subject, severity, ...) \
    array_push(&(diagnosis)->findings, (struct finding){subject, severity, xasprintf(__VA_ARGS__)})

static const char *const severity_names[] = {"ok", "warning", "failure"};

static void check_kernel(const struct host_facts *host, struct diagnosis *diagnosis)
{
    if (host->paranoid == SYSCTL_ABSENT)
        add_finding(
            diagnosis, "kernel", SEVERITY_FAILURE,
            "Linux %s shows no perf events; boot a kernel built with CONFIG_PERF_EVENTS, and "
            "check that /proc/sys is visible",
            host->kernel_release);
    else if (kernel_check_release(host->kernel_release) < 0)
        add_finding(diagnosis, "kernel", SEVERITY_FAILURE, "%s", error_text(-EUSAGE));
    else if (!host->status && host->refused_call)
        add_finding(diagnosis, "kernel", SEVERITY_FAILURE, "%s", host->refused_call);
    else
        add_finding(diagnosis, "kernel", SEVERITY_OK, "Linux %s, with perf events",
                    host->kernel_release);

    if (host->kptr_restrict >= 2)
        add_finding(
            diagnosis, "kernel-names", SEVERITY_WARNING,
            "kernel.kptr_restrict is %lld, so kernel frames have no names and idle CPUs cannot be "
            "told from busy ones; run 'sysctl kernel.kptr_restrict=1'",
            host->kptr_restrict);
    if (!host->has_cgroup2)
        add_finding(
            diagnosis, "cgroups", SEVERITY_WARNING,
            "no cgroup2 file system is mounted, so samples have no unit or container; mount one "
            "at /sys/fs/cgroup");
}

static bool daemon_holds(const struct host_facts *host, const char *capability)
{
    json_object *names = json_get(host->status, "capabilities", json_type_array);

    for (size_t i = 0; i < json_count(names); i++)
        if (strcasecmp(json_object_get_string(json_object_array_get_idx(names, i)), capability) ==
            0)
            return true;
    return false;
}

static void check_own_permission(const struct host_facts *host, struct diagnosis *diagnosis)
{
    if (host->own_probe == 0)
        add_finding(diagnosis, "permission", SEVERITY_OK, "this user may sample every CPU");
    else if (host->own_probe == -EACCES)
        add_finding(
            diagnosis, "permission", SEVERITY_WARNING,
            "this user may not sample, as kernel.perf_event_paranoid is %lld; use the service, "
            "or run perfcompd as root or with %s",
            host->paranoid, host->paranoid > 2 ? "CAP_SYS_ADMIN" : "CAP_PERFMON");
    else
        add_finding(
            diagnosis, "permission", SEVERITY_FAILURE,
            "perf_event_open fails here: %s; allow it in the container's system-call filter",
            strerror(-host->own_probe));
}

static void check_daemon_permission(const struct host_facts *host, struct diagnosis *diagnosis)
{
    bool is_admin = daemon_holds(host, "CAP_SYS_ADMIN");
    bool is_allowed = json_get_bool(host->status, "may_sample");

    if (!is_admin && host->paranoid > 2)
        add_finding(
            diagnosis, "permission", SEVERITY_FAILURE,
            "kernel.perf_event_paranoid is %lld, which demands CAP_SYS_ADMIN, and perfcompd lacks "
            "it; run 'sysctl kernel.perf_event_paranoid=2', or restart the service",
            host->paranoid);
    else if (!is_admin && host->paranoid > 0 && !daemon_holds(host, "CAP_PERFMON"))
        add_finding(
            diagnosis, "permission", SEVERITY_FAILURE,
            "kernel.perf_event_paranoid is %lld, which demands CAP_PERFMON, and perfcompd lacks "
            "it; use the service, or run perfcompd as root",
            host->paranoid);
    else if (!is_allowed)
        add_finding(
            diagnosis, "permission", SEVERITY_FAILURE,
            "perf_event_open failed when perfcompd started; allow it in the system-call filter of "
            "the unit or container, and restart");
    else if (is_admin && host->paranoid > 2)
        add_finding(
            diagnosis, "permission", SEVERITY_OK,
            "perfcompd may sample, and keeps CAP_SYS_ADMIN as kernel.perf_event_paranoid is %lld; "
            "at 2 it would give that up",
            host->paranoid);
    else
        add_finding(diagnosis, "permission", SEVERITY_OK, "perfcompd may sample every CPU");
}

static void check_capabilities(const struct host_facts *host, struct diagnosis *diagnosis)
{
    static const struct {
        const char *name, *alternative, *loss;
    } needs[] = {
        {"CAP_SYSLOG", "", "kernel frames have no names"},
        {"CAP_SYS_PTRACE", "", "other users' running processes have no stacks or names"},
        {"CAP_DAC_READ_SEARCH", "",
         "binaries that are not readable by all have no stacks or names"},
        {"CAP_CHECKPOINT_RESTORE", "CAP_SYS_ADMIN", "deleted binaries have no stacks or names"},
        {"CAP_IPC_LOCK", "", "rings may be made smaller, and samples lost"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(needs); i++)
        if (!daemon_holds(host, needs[i].name) && !daemon_holds(host, needs[i].alternative))
            add_finding(diagnosis, "capabilities", SEVERITY_WARNING,
                        "perfcompd lacks %s, so %s; grant it, as the shipped service does",
                        needs[i].name, needs[i].loss);
}

static void check_limits(const struct host_facts *host, struct diagnosis *diagnosis)
{
    const char *counters = host->hardware_probe == 0 ? "; hardware events work"
                           : host->own_probe == 0    ? "; no hardware events, only software ones"
                                                     : "";

    if (host->max_sample_rate != SYSCTL_ABSENT)
        add_finding(diagnosis, "limits", SEVERITY_OK, "up to %lld samples a second on each CPU%s",
                    host->max_sample_rate, counters);
}

static void check_store(const struct host_facts *host, struct diagnosis *diagnosis)
{
    uint64_t keep_free =
        json_get_uint(json_get(host->status, "disk", json_type_object), "keep_free");
    struct short_text free_size = format_size(host->store_free_bytes);

    if (host->store_error == -ENOENT)
        add_finding(diagnosis, "store", SEVERITY_WARNING,
                    "%s does not exist; perfcompd makes it when it records", host->store);
    else if (host->store_error < 0)
        add_finding(diagnosis, "store", SEVERITY_FAILURE,
                    "cannot read %s: %s; run as root, or join the group perfcomp and log in again",
                    host->store, strerror(-host->store_error));
    else if (!host->store_free_bytes)
        add_finding(diagnosis, "store", SEVERITY_FAILURE, "the disk of %s is full; free some space",
                    host->store);
    else if (host->store_free_bytes < keep_free)
        add_finding(
            diagnosis, "store", SEVERITY_WARNING,
            "%s has %s free, and keep-free is %s, so it cannot grow; free some space, or lower "
            "keep-free",
            host->store, free_size.text, format_size(keep_free).text);
    else if (host->store_free_bytes - keep_free < ROOM_WANTED)
        add_finding(diagnosis, "store", SEVERITY_WARNING,
                    "%s has only %s free, so the history will be short; free some space",
                    host->store, free_size.text);
    else
        add_finding(diagnosis, "store", SEVERITY_OK, "%s has %s free", host->store, free_size.text);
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
        add_finding(diagnosis, "sessions", SEVERITY_FAILURE, "%s has %s: %s", name, state, reason);
    else if (reason && reason[0])
        add_finding(diagnosis, "sessions", SEVERITY_WARNING, "%s: %s", name, reason);
    else if (lost > json_get_uint(session, "samples") / LOSS_WORTH_A_WARNING)
        add_finding(
            diagnosis, "sessions", SEVERITY_WARNING,
            "%s has lost %s samples; 'perfctl list %s' gives the causes: for ring-overflow raise "
            "ring-size, and for queue-full sample less often",
            name, format_count(lost).text, name);
    else if (json_get_uint(session, "throttles") > 0)
        add_finding(diagnosis, "sessions", SEVERITY_WARNING,
                    "the kernel has throttled %s; sample less often, or raise "
                    "kernel.perf_event_max_sample_rate",
                    name);
    else
        add_finding(diagnosis, "sessions", SEVERITY_OK, "%s is recording", name);
    return true;
}

static void check_waits(const json_object *session, struct diagnosis *diagnosis)
{
    const json_object *waits = json_get(session, "waits", json_type_object);
    const char *name = json_get_text(session, "name"), *state = json_get_text(waits, "state") ?: "";

    if (streq(state, "unavailable") || streq(state, "paused"))
        add_finding(diagnosis, "waits", SEVERITY_WARNING, "%s records no waits: %s", name,
                    json_get_text(waits, "reason") ?: state);
    else if (streq(state, "running"))
        add_finding(diagnosis, "waits", SEVERITY_OK, "%s records waits", name);
}

static void check_recording(const json_object *status, struct diagnosis *diagnosis)
{
    json_object *sessions = json_get(status, "sessions", json_type_array);
    json_object *warnings = json_get(status, "warnings", json_type_array);
    bool any = false;

    for (size_t i = 0; i < json_count(sessions); i++)
        any |= check_session(json_object_array_get_idx(sessions, i), diagnosis);
    for (size_t i = 0; i < json_count(sessions); i++)
        check_waits(json_object_array_get_idx(sessions, i), diagnosis);
    if (!any)
        add_finding(diagnosis, "sessions", SEVERITY_WARNING,
                    "nothing is recording; run 'perfctl start'");
    for (size_t i = 0; i < json_count(warnings); i++)
        add_finding(diagnosis, "recording", SEVERITY_WARNING, "%s",
                    json_object_get_string(json_object_array_get_idx(warnings, i)));
}

void diagnose(const struct host_facts *host, struct diagnosis *ret)
{
    check_kernel(host, ret);
    if (host->status) {
        add_finding(ret, "daemon", SEVERITY_OK, "perfcompd %s answers, with pid %" PRId64,
                    json_get_text(host->status, "version"), json_get_int(host->status, "pid"));
        check_daemon_permission(host, ret);
        check_capabilities(host, ret);
    } else {
        add_finding(ret, "daemon", SEVERITY_FAILURE, "%s", host->status_error);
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

static long long read_sysctl(const char *name)
{
    long long value;
    char path[96];

    text_format(path, sizeof(path), "/proc/sys/kernel/%s", name);
    return read_number_file(path, &value) < 0 ? SYSCTL_ABSENT : value;
}

static bool has_cgroup2(void)
{
    _cleanup_(fclosep) FILE *mounts = fopen("/proc/self/mounts", "re");

    for (const struct mntent *mount; mounts && (mount = getmntent(mounts));)
        if (streq(mount->mnt_type, "cgroup2"))
            return true;
    return false;
}

static void gather_machine(struct host_facts *host)
{
    const struct event_kind *cycles;

    host->paranoid = read_sysctl("perf_event_paranoid");
    host->kptr_restrict = read_sysctl("kptr_restrict");
    host->max_sample_rate = read_sysctl("perf_event_max_sample_rate");
    host->has_cgroup2 = has_cgroup2();
    host->own_probe = event_kind_probe(event_kind_default());
    host->hardware_probe = event_kind_find("cycles", &cycles);
    if (host->hardware_probe >= 0)
        host->hardware_probe = event_kind_probe(cycles);
}

static void gather_store(struct host_facts *host, const char *named)
{
    struct statvfs disk;

    host->store = named ? named : json_get_text(host->status, "store");
    if (!host->store)
        host->store = DEFAULT_STORE;
    if (access(host->store, R_OK | X_OK) < 0 || statvfs(host->store, &disk) < 0)
        host->store_error = -errno;
    else
        host->store_free_bytes = disk.f_bavail * disk.f_frsize;
}

static void examine(const struct invocation *call, struct diagnosis *ret)
{
    _cleanup_json_ json_object *status = NULL;
    int r = command_get_status(call, NULL, &status);
    _cleanup_free_ char *status_error = r < 0 ? xstrdup(error_text(r)) : NULL;
    int calls = kernel_check_calls();
    _cleanup_free_ char *refused_call = calls < 0 ? xstrdup(error_text(calls)) : NULL;
    struct utsname system = {0};
    struct host_facts host = {.kernel_release = system.release,
                              .refused_call = refused_call,
                              .status = status,
                              .status_error = status_error};

    (void)uname(&system);
    gather_machine(&host);
    gather_store(&host, call->store);
    diagnose(&host, ret);
}

static void print_json(const struct diagnosis *diagnosis, bool is_well)
{
    _cleanup_json_ json_object *result = json_new_object();
    json_object *checks;

    json_set_bool(result, "ok", is_well);
    checks = json_set(result, "checks", json_new_array());
    array_for_each (finding, &diagnosis->findings) {
        json_object *check = json_append(checks, json_new_object());

        json_set_text(check, "name", finding->subject);
        json_set_text(check, "result", severity_names[finding->severity]);
        json_set_text(check, "message", finding->text);
    }
    json_print(result);
}

static void print_findings(const struct diagnosis *diagnosis)
{
    array_for_each (finding, &diagnosis->findings) {
        _cleanup_free_ char *text = text_printable(finding->text);
        char term[TEXT_COLUMN];

        text_format(term, sizeof(term), "%-7s %s", severity_names[finding->severity],
                    finding->subject);
        flags_print_entry(term, TEXT_COLUMN, text);
    }
}

static int run_doctor(struct invocation *call)
{
    _cleanup_(diagnosis_done) struct diagnosis diagnosis = {0};
    bool is_well = true;
    int r = command_parse(call, NULL);

    if (r <= 0)
        return r;
    examine(call, &diagnosis);
    array_for_each (finding, &diagnosis.findings)
        is_well = is_well && finding->severity != SEVERITY_FAILURE;
    if (call->json)
        print_json(&diagnosis, is_well);
    else
        print_findings(&diagnosis);
    return is_well ? 0 : 1;
}

const struct command doctor_command = {
    .name = "doctor",
    .summary = "check kernel, permissions, limits and disk; say how to mend each",
    .details = "It exits with 1 after a failure, and with 0 if there are only warnings.\n",
    .has_json = true,
    .run = run_doctor,
};
