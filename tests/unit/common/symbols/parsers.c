#include "harness.h"

#include "base/text.h"
#include "symbols/cgroup.h"
#include "symbols/demangle.h"
#include "symbols/kallsyms.h"

#include <sys/mman.h>

#define ID "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
#define UID "7d1f0a52-90c3-4b7e-8a11-5c0de5a1b2c3"
#define SLICE_UID "7d1f0a52_90c3_4b7e_8a11_5c0de5a1b2c3"
#define STATIC_UID "7d1f0a5290c34b7e8a115c0de5a1b2c3"
#define POD_SLICE \
    "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod" SLICE_UID ".slice"

static void cgroup_paths_give_their_owners(void **state)
{
    static const struct {
        const char *path, *unit, *container, *pod_uid;
    } cases[] = {
        {"/", "", "", ""},
        {"/system.slice", "", "", ""},
        {"/system.slice/redis.service/workers", "redis.service", "", ""},
        {"/system.slice/_cpu.service", "cpu.service", "", ""},
        {"/user.slice/user@1000.service/app.slice/a.scope", "a.scope", "", ""},
        {"/docker/" ID, "", ID, ""},
        {"/system.slice/docker-" ID ".scope", "docker-" ID ".scope", ID, ""},
        {"/docker/" ID "/system.slice/nginx.service", "0123456789ab/nginx.service", ID, ""},
        {"/machine.slice/libpod-" ID ".scope/container", "libpod-" ID ".scope", ID, ""},
        {"/libpod_parent/libpod-" ID, "", ID, ""},
        {"/machine.slice/libpod-conmon-" ID ".scope", "libpod-conmon-" ID ".scope", "", ""},
        {POD_SLICE "/cri-containerd-" ID ".scope", "cri-containerd-" ID ".scope", ID, UID},
        {POD_SLICE "/crio-" ID ".scope", "crio-" ID ".scope", ID, UID},
        {POD_SLICE "/crio-conmon-" ID ".scope", "crio-conmon-" ID ".scope", "", UID},
        {"/kubepods/besteffort/pod" UID "/" ID, "", ID, UID},
        {"/kubepods/pod" STATIC_UID "/crio-" ID, "", ID, STATIC_UID},
        {"/containerd.service/kubepods-pod" SLICE_UID ".slice:cri-containerd:" ID,
         "containerd.service", ID, UID},
        {"/docker/0" ID, "", "", ""},
        {"/tripod" UID "/podman", "", "", ""},
    };
    struct cgroup_owner owner;

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        cgroup_owner_parse(cases[i].path, &owner);
        assert_string_equal(owner.unit, cases[i].unit);
        assert_string_equal(owner.container, cases[i].container);
        assert_string_equal(owner.pod_uid, cases[i].pod_uid);
    }
}

#define NGINX "/system.slice/nginx.service"
#define NSPAWN "/machine.slice/systemd-nspawn@web.service"
#define QUADLET "/system.slice/shop.service/libpod-payload-" ID

static void containers_have_units_of_their_own(void **state)
{
    static const struct {
        const char *path, *unit, *container, *service;
    } cases[] = {
        {NGINX, "nginx.service", "", "nginx"},
        {"/lxc.payload.web" NGINX, "web/nginx.service", "web", "web/nginx"},
        {"/lxc.payload/web" NGINX, "web/nginx.service", "web", "web/nginx"},
        {"/lxc/101/ns" NGINX, "101/nginx.service", "101", "101/nginx"},
        {"/lxc.payload.a-rather-long-name", "", "a-rather-long-name", "a-rather-long-name"},
        {"/lxc.monitor.web", "", "", ""},
        {"/lxc.payload.a/lxc.payload.b" NGINX, "a/b/nginx.service", "b", "a/b/nginx"},
        {"/lxc.payload.a/docker/" ID, "", ID, "a/0123456789ab"},
        {NSPAWN "/payload" NGINX, "web/nginx.service", "web", "web/nginx"},
        {NSPAWN "/payload", "systemd-nspawn@web.service", "web", "web"},
        {NSPAWN "/supervisor", "systemd-nspawn@web.service", "", "systemd-nspawn@web"},
        {"/machine.slice/machine-a\\x2db.c.scope/payload/init.scope", "a-b.c/init.scope", "a-b.c",
         "a-b.c/init.scope"},
        {"/system.slice/box.service/payload" NGINX, "box/nginx.service", "box", "box/nginx"},
        {"/system.slice/job.service/payload", "job.service", "", "job"},
        {"/machine.slice/machine-lxc\\x2d77\\x2dweb.scope/libvirt" NGINX, "web/nginx.service",
         "web", "web/nginx"},
        {"/machine-qemu\\x2d1.scope/libvirt", "machine-qemu\\x2d1.scope", "",
         "machine-qemu\\x2d1.scope"},
        {QUADLET, "shop.service", ID, "shop"},
        {QUADLET NGINX, "shop/nginx.service", ID, "shop/nginx"},
        {"/system.slice/shop.service/runtime", "shop.service", "", "shop"},
        {"/system.slice/docker.service/docker/" ID, "docker.service", ID, "0123456789ab"},
    };
    struct cgroup_owner owner;

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        const char *path = cases[i].path;

        cgroup_owner_parse(path, &owner);
        assert_string_equal(owner.unit, cases[i].unit);
        assert_string_equal(owner.container, cases[i].container);
        assert_string_equal(owner.service, cases[i].service);
        assert_int_equal(cgroup_is_in_unit(path, "nginx.service"), i == 0);
        assert_int_equal(cgroup_is_in_unit_anywhere(path, "nginx.service"),
                         text_has_suffix(path, NGINX));
        assert_true(!*owner.unit || cgroup_is_in_unit(path, owner.unit));
        assert_true(!*owner.container || cgroup_is_in_container(path, owner.container));
    }
    assert_false(cgroup_is_in_container("/lxc.payload.web2", "web"));
    assert_false(cgroup_is_in_unit("/lxc.payload.web" NGINX, "web*"));
}

static void filters_look_at_every_level_of_a_cgroup(void **state)
{
    const char *path = "/system.slice/docker-" ID ".scope/a\\x2db.service";

    (void)state;
    assert_true(cgroup_is_in_unit(path, "system.slice"));
    assert_true(cgroup_is_in_unit(path, "docker-*.scope"));
    assert_true(cgroup_is_in_unit(path, "*/a\\x2db.service"));
    assert_false(cgroup_is_in_unit(path, "b.service"));
    assert_true(cgroup_is_in_container(path, "0123"));
    assert_true(cgroup_is_in_container(path, ID));
    assert_false(cgroup_is_in_container(path, "123"));
    assert_false(cgroup_is_in_container(path, ID ".scope"));
}

static void names_are_demangled(void **state)
{
    static const char *const cases[][2] = {
        {"main", "main"},
        {"_start", "_start"},
        {"_Zbroken", "_Zbroken"},
        {"_RNvMIC1aFGzzzzzzzzzz_EuEu1f", "_RNvMIC1aFGzzzzzzzzzz_EuEu1f"},
        {"_ZN4shop6Basket5totalEd", "shop::Basket::total"},
        {"_Znwm@@GLIBCXX_3.4", "operator new"},
        {"__libc_start_main@@GLIBC_2.34", "__libc_start_main"},
        {"cfree@GLIBC_2.2.5", "free"},
        {"__GI__IO_file_xsputn", "_IO_file_xsputn"},
        {"__GI_", "__GI_"},
        {"@", "@"},
        {"free@plt", "free@plt"},
        {"example.org/m@v2/shop.Total", "example.org/m@v2/shop.Total"},
        {"_Znwm@plt", "operator new@plt"},
        {"_ZN4shop5total17h0123456789abcdefE", "shop::total"},
        {"_ZN4shop15Basket$LT$T$GT$5total17h0123456789abcdefE", "shop::Basket<T>::total"},
        {"_RNvNtCs1234_4shop6basket5total", "shop::basket::total"},
        {"_RNvCs5I4AFGIJahK_1m8hot_loop", "m::hot_loop"},
        {"_RNvCs1234_4shop13CFGBuilder_go", "shop::CFGBuilder_go"},
    };
    _cleanup_(buffer_done) struct buffer out = {0};

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        assert_string_equal(demangle(cases[i][0], &out), cases[i][1]);
}

static void a_name_that_doubles_at_each_step_stays_mangled(void **state)
{
    _cleanup_(buffer_done) struct buffer name = {0}, out = {0};

    (void)state;
    buffer_append_text(&name, "_Z1fI1PIiiE");
    for (const char *digit = "123456789ABCDEFGHIJKLMNOPQRSTUVWXY"; *digit; digit++)
        buffer_printf(&name, "S0_IS%c_S%c_E", *digit, *digit);
    buffer_append_text(&name, "Evv");
    assert_string_equal(demangle(buffer_text(&name), &out), buffer_text(&name));
    assert_in_range(out.capacity, DEMANGLED_MAX / 2, 4 * DEMANGLED_MAX);
}

static int file_with(const char *text)
{
    int fd = memfd_create("test", 0);

    assert_int_equal(write_all(fd, text, strlen(text)), 0);
    return fd;
}

static const char *name_at(struct symtab *table, uint64_t offset)
{
    const struct symbol *symbol = symtab_find(table, table->code.items[0].address + offset);

    return symbol ? symtab_name(table, symbol->name) : "none";
}

static void a_kernel_function_reaches_to_the_next_symbol(void **state)
{
    _cleanup_close_ int fd = file_with("0000000000000000 A per_cpu\n"
                                       "ffffffff81000000 T _text\n"
                                       "ffffffff81000000 T startup\n"
                                       "not a line\n"
                                       "ffffffff81000100 t helper\n"
                                       "ffffffff81000200 d table\n"
                                       "ffffffff81000300 T last\n"
                                       "ffffffff81000400 T _etext\n"
                                       "ffffffff82000000 t open_ended\n"
                                       "ffffffffc0000000 t in_module\t[brd]\n");
    _cleanup_(symtab_done) struct symtab table = {0};

    (void)state;
    assert_true(kallsyms_read(&table, fd, "_text"));
    assert_string_equal(name_at(&table, 0xff), "startup");
    assert_string_equal(name_at(&table, 0x1ff), "helper");
    assert_string_equal(name_at(&table, 0x200), "none");
    assert_string_equal(name_at(&table, 0x3ff), "last");
    assert_string_equal(name_at(&table, 0x400), "none");
    assert_string_equal(name_at(&table, 0x1000010), "none");
    assert_string_equal(name_at(&table, 0x3f000000), "none");
}

static void hidden_kernel_addresses_give_no_table(void **state)
{
    _cleanup_close_ int fd = file_with("0000000000000000 T _text\n0000000000000000 T startup\n");
    _cleanup_(symtab_done) struct symtab table = {0};

    (void)state;
    assert_false(kallsyms_read(&table, fd, "_text"));
}

static void aliases_nesting_and_missing_sizes_are_settled(void **state)
{
    _cleanup_(symtab_done) struct symtab table = {0};

    (void)state;
    array_push(&table.code, (struct elf_segment){.size = 0x1000});
    array_push(&table.unnamed, (struct elf_range){0x300, 0x340});
    symtab_add_named(&table, 0x400, 0, "bare_label", SYMBOL_GLOBAL);
    symtab_add_named(&table, 0x300, 0, "has_unwind_rules", SYMBOL_LOCAL);
    symtab_add_named(&table, 0x100, 0x100, "weak_alias", SYMBOL_WEAK);
    symtab_add_named(&table, 0x100, 0x100, "__outer", SYMBOL_GLOBAL);
    symtab_add_named(&table, 0x100, 0x100, "outer", SYMBOL_GLOBAL);
    symtab_add_named(&table, 0x140, 0x10, "inner", SYMBOL_LOCAL);
    symtab_add_named(&table, 0x2000, 0x10, "not_code", SYMBOL_GLOBAL);
    symtab_finish(&table);
    assert_string_equal(name_at(&table, 0x14f), "inner");
    assert_string_equal(name_at(&table, 0x150), "outer");
    assert_string_equal(name_at(&table, 0x200), "none");
    assert_string_equal(name_at(&table, 0x33f), "has_unwind_rules");
    assert_string_equal(name_at(&table, 0x400), "none");
    assert_string_equal(name_at(&table, 0x2000), "none");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cgroup_paths_give_their_owners),
        cmocka_unit_test(containers_have_units_of_their_own),
        cmocka_unit_test(filters_look_at_every_level_of_a_cgroup),
        cmocka_unit_test(names_are_demangled),
        cmocka_unit_test(a_name_that_doubles_at_each_step_stays_mangled),
        cmocka_unit_test(a_kernel_function_reaches_to_the_next_symbol),
        cmocka_unit_test(hidden_kernel_addresses_give_no_table),
        cmocka_unit_test(aliases_nesting_and_missing_sizes_are_settled),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
