/* The doctor on hosts that the test machine is not. */
#include "commands/doctor.h"

#include "common/config/messages.h"

#define CAPABILITIES                                                                              \
    "\"cap_perfmon\",\"cap_ipc_lock\",\"cap_syslog\",\"cap_sys_ptrace\",\"cap_dac_read_search\"," \
    "\"cap_checkpoint_restore\""

static struct host_facts host;
static json_object *status;

static int set_up_healthy_host(void **state)
{
    (void)state;
    status = json_tokener_parse(
        "{\"version\":\"1\",\"may_sample\":true,\"capabilities\":[" CAPABILITIES "],"
        "\"disk\":{\"keep_free\":1073741824},"
        "\"sessions\":[{\"name\":\"web\",\"state\":\"running\",\"samples\":100000,\"lost\":3}]}");
    host = (struct host_facts){
        .kernel_release = "6.1.0-18-amd64",
        .paranoid = 2,
        .max_sample_rate = 100000,
        .has_cgroup2 = true,
        .status = status,
        .store = "/store",
        .store_free_bytes = 10 * GiB,
    };
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    json_object_put(status);
    return 0;
}

static void change_status(const char *key, const char *value)
{
    json_set(status, key, json_tokener_parse(value));
}

static void assert_finds(enum severity severity, const char *part)
{
    _cleanup_(diagnosis_done) struct diagnosis diagnosis = {0};
    enum severity worst = SEVERITY_OK;
    bool found = false;

    diagnose(&host, &diagnosis);
    array_for_each (finding, &diagnosis.findings) {
        worst = MAX(worst, finding->severity);
        found = found || (finding->severity == severity && strstr(finding->text, part));
    }
    assert_int_equal(worst, severity);
    if (!found)
        fail_msg("no finding mentions '%s'", part);
}

static void kernels(void **state)
{
    (void)state;
    assert_finds(SEVERITY_OK, "web is recording");
    host.kernel_release = "5.4.0";
    assert_finds(SEVERITY_FAILURE, "upgrade to 5.12");
    host.kernel_release = "5.11.22";
    assert_finds(SEVERITY_FAILURE, "upgrade to 5.12");
    host.kernel_release = "5.12.0-rc1";
    assert_finds(SEVERITY_OK, "with perf events");
    host.kernel_release = "10.0";
    assert_finds(SEVERITY_OK, "with perf events");
    host.kptr_restrict = 2;
    assert_finds(SEVERITY_WARNING, "sysctl kernel.kptr_restrict=1");
    host.has_cgroup2 = false;
    assert_finds(SEVERITY_WARNING, "no cgroup2");
    host.paranoid = SYSCTL_ABSENT;
    assert_finds(SEVERITY_FAILURE, "CONFIG_PERF_EVENTS");
}

static void permissions(void **state)
{
    (void)state;
    host.paranoid = 3;
    assert_finds(SEVERITY_FAILURE, "demands CAP_SYS_ADMIN");
    change_status("capabilities", "[\"cap_sys_admin\"," CAPABILITIES "]");
    assert_finds(SEVERITY_OK, "at 2 it would give that up");

    host.paranoid = 2;
    change_status("capabilities", "[]");
    assert_finds(SEVERITY_FAILURE, "demands CAP_PERFMON");
    change_status("capabilities", "[\"cap_perfmon\"]");
    assert_finds(SEVERITY_WARNING, "lacks CAP_SYSLOG, so kernel frames have no names");
    change_status("may_sample", "false");
    assert_finds(SEVERITY_FAILURE, "system-call filter");
}

static void disks(void **state)
{
    (void)state;
    host.store_free_bytes = GiB + MiB;
    assert_finds(SEVERITY_WARNING, "history will be short");
    host.store_free_bytes = GiB - MiB;
    assert_finds(SEVERITY_WARNING, "cannot grow");
    host.store_free_bytes = 0;
    assert_finds(SEVERITY_FAILURE, "is full");
    host.store_error = -EACCES;
    assert_finds(SEVERITY_FAILURE, "join the group perfcomp");
}

static void sessions(void **state)
{
    (void)state;
    change_status("warnings", "[\"short of keep-time\"]");
    assert_finds(SEVERITY_WARNING, "short of keep-time");
    change_status("sessions", "[{\"name\":\"a\",\"state\":\"stopped\"}]");
    assert_finds(SEVERITY_WARNING, "nothing is recording");
    change_status("sessions", "[{\"name\":\"a\",\"state\":\"running\",\"samples\":90,\"lost\":9}]");
    assert_finds(SEVERITY_WARNING, "a has lost 9 samples");
    change_status("sessions", "[{\"name\":\"a\",\"state\":\"running\",\"throttles\":1}]");
    assert_finds(SEVERITY_WARNING, "perf_event_max_sample_rate");
    change_status("sessions", "[{\"name\":\"a\",\"state\":\"paused\",\"reason\":\"no room\"}]");
    assert_finds(SEVERITY_FAILURE, "a has paused: no room");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(kernels, set_up_healthy_host, tear_down),
        cmocka_unit_test_setup_teardown(permissions, set_up_healthy_host, tear_down),
        cmocka_unit_test_setup_teardown(disks, set_up_healthy_host, tear_down),
        cmocka_unit_test_setup_teardown(sessions, set_up_healthy_host, tear_down),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
