/* Gathers the host's state for a diagnosis, and prints it. */
#include "commands/command.h"

#include "base/error.h"
#include "base/file.h"
#include "base/kernel_support.h"
#include "base/text.h"
#include "commands/diagnosis.h"
#include "perfdata/event_names.h"

#include <mntent.h>
#include <sys/statvfs.h>
#include <sys/utsname.h>
#include <unistd.h>

#define TEXT_COLUMN 24

static const char *const severity_names[] = {"ok", "warning", "failure"};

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

static void gather_machine(struct host_state *host)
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

static void gather_store(struct host_state *host, const char *named)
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
    struct host_state host = {.kernel_release = system.release,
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
