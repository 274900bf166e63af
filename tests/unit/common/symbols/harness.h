/* cmocka, and a scratch folder for each test. */
#pragma once

#include "base/alloc.h"
#include "base/file.h"

#include <ftw.h>

#include "check.h"

struct scratch {
    char path[32];
    int fd;
};

static inline int scratch_make(void **state)
{
    struct scratch *scratch = xnew(struct scratch);

    *scratch = (struct scratch){.path = "/tmp/perfcomp-unit-XXXXXX"};
    scratch->fd = mkdtemp(scratch->path) ? open(scratch->path, O_RDONLY | O_DIRECTORY) : -1;
    *state = scratch;
    return scratch->fd < 0;
}

static inline int scratch_remove_item(const char *path, const struct stat *status, int kind,
                                      struct FTW *place)
{
    (void)status;
    (void)kind;
    (void)place;
    return remove(path);
}

static inline int scratch_remove(void **state)
{
    _cleanup_free_ struct scratch *scratch = *state;

    close_fd(&scratch->fd);
    return nftw(scratch->path, scratch_remove_item, 8, FTW_DEPTH | FTW_PHYS);
}

#define scratch_test(function) \
    cmocka_unit_test_setup_teardown(function, scratch_make, scratch_remove)
