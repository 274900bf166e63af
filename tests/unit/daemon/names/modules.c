/* The linker redirects open(), so that files of the scratch folder stand for those of /proc. */
#include "names/modules.h"
#include "base/text.h"
#include "disk/disk_manager.h"

#include "common/symbols/harness.h"

static int proc_fd = -1;
static unsigned kallsyms_passes;

int open_in_test(const char *path, int flags, mode_t mode) __asm__("__wrap_open64");

int open_in_test(const char *path, int flags, mode_t mode)
{
    if (streq(path, "/proc/kallsyms"))
        kallsyms_passes++;
    else if (!streq(path, "/proc/modules"))
        return openat(AT_FDCWD, path, flags, mode);
    return openat(proc_fd, path + strlen("/proc/"), flags);
}

static void put(const char *name, const char *text)
{
    _cleanup_close_ int fd = openat(proc_fd, name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

    assert_int_equal(write_all(fd, text, strlen(text)), 0);
}

static uint32_t code_size_at(struct modules *modules, struct disk_manager *disk_manager,
                             uint64_t address)
{
    const struct module *module;

    modules_refresh(modules);
    modules_want(modules, address);
    modules_read_wanted(modules, disk_manager);
    module = modules_find(modules, address);
    return module ? module->code_size : 0;
}

static void modules_sampled_in_turn_share_one_pass_over_kallsyms(void **state)
{
    const struct scratch *scratch = *state;
    _cleanup_free_ char *store = xasprintf("%s/store", scratch->path);
    _cleanup_(disk_manager_freep) struct disk_manager *disk_manager = NULL;
    _cleanup_(modules_done) struct modules modules = {0};

    proc_fd = scratch->fd;
    assert_int_equal(disk_manager_open(store, &(struct disk_manager_limits){.max_size = 64 * MiB},
                                       &disk_manager),
                     0);
    put("modules", "one 500000 0 - Live 0x100000\ntwo 500000 0 - Live 0x200000\n"
                   "three 500000 0 - Live 0x300000\n");
    put("kallsyms", "10fff0 t a\t[one]\n21fff0 t b\t[two]\n32fff0 t c\t[three]\n");
    assert_int_equal(code_size_at(&modules, disk_manager, 0x100000), 0x10000);
    assert_int_equal(code_size_at(&modules, disk_manager, 0x200000), 0x20000);
    assert_int_equal(kallsyms_passes, 1);

    /* What was cached does not hold for a module that has been replaced. */
    put("modules", "three 600000 0 - Live 0x300000\n");
    put("kallsyms", "33fff0 t c\t[three]\n");
    assert_int_equal(code_size_at(&modules, disk_manager, 0x300000), 0x40000);
    assert_int_equal(kallsyms_passes, 2);

    modules.cache_expiry_ns = 0;
    assert_int_equal(modules_expire_cache(&modules), UINT64_MAX);
    assert_int_equal(code_size_at(&modules, disk_manager, 0x300000), 0x40000);
    assert_int_equal(kallsyms_passes, 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(modules_sampled_in_turn_share_one_pass_over_kallsyms),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
