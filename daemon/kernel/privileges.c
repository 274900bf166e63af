#include "kernel/privileges.h"

#include "base/log.h"
#include "perfdata/event_names.h"

#include <sys/capability.h>
#include <sys/resource.h>
#include <unistd.h>

DEFINE_CLEANUP(cap_t, cap_free)

static bool holds(cap_t capabilities, cap_value_t capability)
{
    cap_flag_value_t value = CAP_CLEAR;

    return cap_get_flag(capabilities, capability, CAP_EFFECTIVE, &value) == 0 && value == CAP_SET;
}

static bool set_sys_admin(cap_t capabilities, cap_flag_t set, cap_flag_value_t value)
{
    return cap_set_flag(capabilities, set, 1, (cap_value_t[]){CAP_SYS_ADMIN}, value) == 0 &&
           cap_set_proc(capabilities) == 0;
}

void privileges_drop_admin(void)
{
    _cleanup_(cap_freep) cap_t capabilities = cap_get_proc();

    if (!capabilities || !holds(capabilities, CAP_SYS_ADMIN))
        return;
    /*
     * A trial is surer than reading perf_event_paranoid, whose levels differ between distributions.
     * CAP_SYS_ADMIN also stands in for CAP_CHECKPOINT_RESTORE, which opens deleted binaries.
     */
    if (holds(capabilities, CAP_CHECKPOINT_RESTORE) &&
        set_sys_admin(capabilities, CAP_EFFECTIVE, CAP_CLEAR) &&
        event_kind_probe(event_kind_default()) == 0) {
        (void)cap_drop_bound(CAP_SYS_ADMIN); /* only root may */
        if (!set_sys_admin(capabilities, CAP_INHERITABLE, CAP_CLEAR) ||
            !set_sys_admin(capabilities, CAP_PERMITTED, CAP_CLEAR))
            log_warning("cannot give up CAP_SYS_ADMIN: %m");
        return;
    }
    (void)set_sys_admin(capabilities, CAP_EFFECTIVE, CAP_SET);
}

json_object *privileges_list(void)
{
    _cleanup_(cap_freep) cap_t capabilities = cap_get_proc();
    json_object *names = json_new_array();

    for (cap_value_t capability = 0; capabilities && capability < cap_max_bits(); capability++) {
        char *name = holds(capabilities, capability) ? cap_to_name(capability) : NULL;

        if (name)
            json_append(names, json_new_text(name));
        cap_free(name);
    }
    return names;
}

bool privileges_may_read_others(void)
{
    _cleanup_(cap_freep) cap_t capabilities = cap_get_proc();

    return capabilities && holds(capabilities, CAP_SYS_PTRACE);
}

void privileges_join(gid_t group)
{
    if (geteuid() == 0 && group != (gid_t)-1 && setresgid(group, group, group) < 0)
        log_warning("cannot take the group %u: %m; only root can read the store", group);
}

void privileges_raise_file_limit(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        (void)setrlimit(RLIMIT_NOFILE, &limit);
    }
}
