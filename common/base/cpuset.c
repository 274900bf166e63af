#include "base/cpuset.h"

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

#include <ctype.h>
#include <stdlib.h>

#define LIST_MAX_BYTES (64 * KiB)

void cpuset_add(struct cpuset *set, uint32_t cpu)
{
    if (cpu < CPUS_MAX)
        set->words[cpu / 64] |= 1ULL << (cpu % 64);
}

uint32_t cpuset_count(const struct cpuset *set)
{
    uint32_t count = 0;

    for (size_t i = 0; i < ARRAY_SIZE(set->words); i++)
        count += (uint32_t)__builtin_popcountll(set->words[i]);
    return count;
}

uint32_t cpuset_next(const struct cpuset *set, uint32_t cpu)
{
    for (; cpu < CPUS_MAX; cpu = (cpu / 64 + 1) * 64) {
        uint64_t rest = set->words[cpu / 64] >> (cpu % 64);

        if (rest)
            return cpu + (uint32_t)__builtin_ctzll(rest);
    }
    return CPUS_MAX;
}

static bool take_cpu(const char **text, uint32_t *ret)
{
    const char *at = *text + strspn(*text, " \t");
    unsigned long cpu;
    char *end;

    if (!isdigit((unsigned char)*at))
        return false;
    cpu = strtoul(at, &end, 10);
    *text = end + strspn(end, " \t\n");
    *ret = (uint32_t)cpu;
    return cpu < CPUS_MAX;
}

static bool take_range(const char **text, struct cpuset *set)
{
    uint32_t first, last;

    if (!take_cpu(text, &first))
        return false;
    last = first;
    if (**text == '-') {
        ++*text;
        if (!take_cpu(text, &last) || last < first)
            return false;
    }
    for (uint32_t cpu = first; cpu <= last; cpu++)
        cpuset_add(set, cpu);
    return true;
}

int cpuset_parse(const char *text, struct cpuset *set)
{
    const char *at = text;

    while (take_range(&at, set)) {
        if (!*at)
            return 0;
        at += *at == ',';
    }
    return fail(-EUSAGE, "'%s' is not a list of CPUs below %d, such as 0,2-3", text, CPUS_MAX);
}

char *cpuset_format(const struct cpuset *set)
{
    struct buffer out = {0};

    cpuset_for_each (cpu, set) {
        uint32_t first = cpu;

        while (cpuset_has(set, cpu + 1))
            cpu++;
        buffer_printf(&out, "%s%u", out.size ? "," : "", first);
        if (cpu > first)
            buffer_printf(&out, "-%u", cpu);
    }
    return buffer_take_text(&out);
}

int cpuset_read(const char *which, struct cpuset *ret)
{
    _cleanup_(buffer_done) struct buffer text = {0};
    char path[64];
    int r;

    text_format(path, sizeof(path), "/sys/devices/system/cpu/%s", which);
    r = read_file_at(AT_FDCWD, path, LIST_MAX_BYTES, &text);
    if (r < 0)
        return r;
    *ret = (struct cpuset){{0}};
    if (cpuset_parse(buffer_text(&text), ret) < 0)
        return fail(-EBADMSG, "%s: %s", path, error_text(-EUSAGE));
    return 0;
}
