/* perfcompd: reads the command line, then checks the configuration or runs the daemon. */
#include "api/daemon.h"
#include "base/error.h"
#include "base/kernel_support.h"
#include "base/log.h"
#include "manager/service.h"

#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/utsname.h>

struct options {
    struct daemon_paths paths;
    bool check_config, print_config;
};

static const struct flag flags[] = {
    {"config", 0, "FILE", "the configuration (" DEFAULT_CONFIGURATION ", if it exists)", flag_text,
     offsetof(struct options, paths.configuration)},
    {"check-config", 0, NULL, "check the configuration and exit; needs no privileges", flag_switch,
     offsetof(struct options, check_config)},
    {"print-config", 0, NULL, "the same, and print what was understood", flag_switch,
     offsetof(struct options, print_config)},
    {"socket", 0, "PATH", "where to listen (" DEFAULT_SOCKET ")", flag_text,
     offsetof(struct options, paths.socket)},
    {"store", 0, "DIR", "where to keep recordings (" DEFAULT_STORE ")", flag_text,
     offsetof(struct options, paths.store)},
    {0},
};

static const struct usage usage = {
    .program = "perfcompd",
    .synopsis = "[--config FILE] [--check-config]",
    .summary = "sample this machine's CPUs into a store, in the foreground",
    .details = "It records nothing until 'perfctl start' or a [session] section says so.\n"
               "SIGHUP rereads the configuration. SIGTERM seals the segments and exits.",
    .max_arguments = 1,
};

static int check_configuration(const struct options *options)
{
    _cleanup_(configuration_done) struct configuration configuration = {0};
    const char *path = options->paths.configuration;
    int r = configuration_load(path, &configuration);

    if (r < 0)
        return r;
    if (options->print_config)
        configuration_print(&configuration);
    else
        printf("The configuration is valid. Sessions: %zu. Triggers: %zu.\n",
               configuration.sessions.count, configuration.triggers.list.count);
    return fflush(stdout) == 0 ? 0 : fail_errno("cannot write to standard output");
}

static int check_kernel(void)
{
    struct utsname system;
    int r = uname(&system) < 0 ? fail_errno("cannot tell the kernel's release")
                               : kernel_check_release(system.release);

    return r < 0 ? r : kernel_check_calls();
}

static int run(int argc, char **argv)
{
    struct options options = {0};
    struct daemon_paths *paths = &options.paths;
    const struct flag_group groups[] = {{.flags = flags, .target = &options}, {0}};
    struct arguments arguments;
    int r = flags_parse(&usage, groups, argc, argv, &arguments);
    bool only_checks = options.check_config || options.print_config;

    if (r != FLAGS_PARSED)
        return r;
    if (arguments.count > 0 && (!only_checks || paths->configuration))
        return fail(-EUSAGE, "unexpected argument '%s'; see 'perfcompd --help'",
                    arguments.items[0]);
    if (arguments.count > 0)
        paths->configuration = arguments.items[0];
    if (only_checks)
        return check_configuration(&options);
    r = check_kernel();
    if (r < 0)
        return r;

    paths->socket = flags_socket(paths->socket);
    paths->store = flags_store(paths->store);
    if (!paths->store)
        paths->store = DEFAULT_STORE;
    /* A closed peer and a file size limit must be errors of one write, not the daemon's end. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    /* A core file would hold other processes' stacks, and only the unit can forbid one outside. */
    (void)setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    umask(027);
    return daemon_run(paths);
}

int main(int argc, char **argv)
{
    int r;

    service_log_to_journal();
    r = run(argc, argv);
    if (r < 0)
        log_error("%s", error_text(r));
    return error_exit_status(r);
}
