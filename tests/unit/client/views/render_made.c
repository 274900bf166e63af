/*
 * render-made page|pprof: renders the profile that standard input describes, so that tests with
 * outside judges know the right figures. A second profile is the base of a comparison.
 *
 *     profile SECONDS
 *     gap FROM TO
 *     row SECOND SAMPLES PATH
 */
#include "made_profile.h"

#include "base/output.h"
#include "base/text.h"
#include "export/pprof.h"
#include "web/flame.h"

#include <fcntl.h>

static uint32_t take_number(char **rest)
{
    return (uint32_t)strtoul(*rest, rest, 10);
}

static void read_profiles(struct profile **current, struct profile **base)
{
    _cleanup_free_ char *line = NULL;
    struct profile **profile = current;
    size_t size = 0;

    while (getline(&line, &size, stdin) > 0) {
        char *rest = line, *word = strsep(&rest, " ");
        uint32_t first = take_number(&rest), second = take_number(&rest);

        rest[strcspn(rest, "\n")] = '\0';
        if (streq(word, "profile")) {
            profile = *current ? base : current;
            *profile = made_profile(first);
        } else if (streq(word, "gap")) {
            made_gap(*profile, first, second);
        } else {
            made_row(*profile, first, rest + 1, second);
        }
    }
}

static void write_page(const struct profile *current, const struct profile *base)
{
    _cleanup_(summary_done) struct summary summary = {0};

    if (base)
        summary_add_comparison(&summary, base, current);
    else
        summary_add_profile(&summary, current);
    flame_write(
        &(struct flame){"made up", &summary, current, base, MEASURE_CORES, PATH_ROOT_THREAD},
        stdout);
}

static int save_part(void *count, const struct buffer *gzipped,
                     __attribute__((unused)) size_t uncompressed_size)
{
    _cleanup_free_ char *path = xasprintf("%04u.pb.gz", (*(unsigned *)count)++);

    return write_file_at(AT_FDCWD, path, 0600, gzipped->data, gzipped->size);
}

int main(int argc, char **argv)
{
    static const struct pprof_options limits = {
        .max_bytes = 8000, .max_samples = 100, .max_depth = 50};
    _cleanup_(profile_freep) struct profile *current = NULL;
    _cleanup_(profile_freep) struct profile *base = NULL;
    unsigned parts = 0;

    read_profiles(&current, &base);
    if (argc != 2 || !current)
        return 2;
    if (streq(argv[1], "pprof"))
        return pprof_encode(current, &limits, save_part, &parts) < 0;
    write_page(current, base);
    return 0;
}
