#include "base/cpuset.h"
#include "base/file.h"
#include "base/text.h"
#include "config.h"
#include "segment/description.h"
#include "segment/machine_id.h"

#include <sys/utsname.h>
#include <unistd.h>

enum {
    CPU_VENDOR,
    CPU_FAMILY,
    CPU_MODEL,
    CPU_STEPPING,
    CPU_NAME,
    CPU_KEYS
};

static void replace(char **slot, char *text)
{
    free(*slot);
    *slot = text;
}

/* The value in a line "KEY<tabs>: value", or NULL. */
static const char *cpuinfo_value(const char *line, const char *key)
{
    const char *rest = text_after_prefix(line, key);

    return rest ? text_after_prefix(rest + strspn(rest, "\t"), ": ") : NULL;
}

/* Reads the first processor only: the whole file is slow on a large machine. */
static void set_cpu_model(struct description *description)
{
    static const char *const keys[CPU_KEYS] = {"vendor_id", "cpu family", "model", "stepping",
                                               "model name"};
    _cleanup_(fclosep) FILE *file = fopen("/proc/cpuinfo", "re");
    _cleanup_free_ char *line = NULL;
    char values[CPU_KEYS][128] = {{0}};
    size_t capacity = 0;

    while (file && getline(&line, &capacity, file) > 1) {
        line[strcspn(line, "\n")] = 0;
        for (size_t i = 0; i < CPU_KEYS; i++) {
            const char *value = cpuinfo_value(line, keys[i]);

            if (value)
                text_copy(values[i], sizeof(values[i]), value);
        }
    }
    if (*values[CPU_NAME])
        replace(&description->cpu_model, xstrdup(values[CPU_NAME]));
    if (*values[CPU_VENDOR])
        replace(&description->cpu_id,
                xasprintf("%s,%s,%s,%s", values[CPU_VENDOR], values[CPU_FAMILY], values[CPU_MODEL],
                          values[CPU_STEPPING]));
}

static void set_cpu_counts(struct description *description)
{
    struct cpuset possible = {0}, online = {0};

    /* Possible, not present: a CPU may be added while the segment is open. */
    description->cpus_available = (uint32_t)MAX(sysconf(_SC_NPROCESSORS_CONF), 1);
    if (cpuset_read("possible", &possible) >= 0)
        cpuset_for_each (cpu, &possible)
            description->cpus_available = cpu + 1;
    description->cpus_online =
        cpuset_read("online", &online) >= 0 ? cpuset_count(&online) : description->cpus_available;
}

void description_set_host(struct description *description)
{
    long pages = sysconf(_SC_PHYS_PAGES);
    struct utsname system;

    if (uname(&system) == 0) {
        replace(&description->hostname, xstrdup(system.nodename));
        replace(&description->kernel_release, xstrdup(system.release));
        replace(&description->arch, xstrdup(system.machine));
    }
    replace(&description->machine_id, machine_id_current());
    replace(&description->recorder_version, xstrdup("perfcomp " PERFCOMP_VERSION));
    set_cpu_model(description);
    set_cpu_counts(description);
    description->memory_bytes = (uint64_t)MAX(pages, 0) * (uint64_t)getpagesize();
    description->boot = boot_id_current();
}
