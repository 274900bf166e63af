/* Any bytes as a perf.data: queried with frames and time buckets, and then converted. */
#include "base/file.h"
#include "query/query.h"
#include "rewrite/rewrite.h"

#include <sys/mman.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void query_file(int fd)
{
    _cleanup_free_ char *path = xasprintf("/proc/self/fd/%d", fd);
    _cleanup_(selection_done) struct selection selection = {.jobs = 1};
    _cleanup_(query_freep) struct query *query = NULL;
    _cleanup_(profile_freep) struct profile *profile = NULL;
    struct query_request request = {
        .dimensions =
            PROFILE_BY_TID | PROFILE_BY_PROCESS_NAME | PROFILE_BY_CGROUP | PROFILE_BY_HOST,
        .step_ns = NS_PER_DAY,
    };

    array_push(&selection.inputs.list, path);
    if (query_open(&selection, &query) < 0 || query_run(query, &request, &profile) < 0)
        return;
    if (profile->coverage.samples != profile->event->samples)
        abort();
    array_for_each (row, &profile->rows)
        if (row->bucket >= profile->bucket_count || profile->stacks.items[row->stack].depth == 0)
            abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    _cleanup_close_ int input = memfd_create("input", MFD_CLOEXEC);
    _cleanup_close_ int output = memfd_create("output", MFD_CLOEXEC);
    struct rewrite_result result;

    if (write_all(input, data, size) < 0)
        abort();
    query_file(input);
    (void)rewrite_recording(input, "input", output,
                            &(struct rewrite_options){.uncompressed = true, .unwind = true},
                            &result);
    return 0;
}
