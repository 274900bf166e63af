#include "common/unwind/fixture.h"

#include "base/thread.h"
#include "binaries/binary_cache.h"
#include "binaries/loader.h"
#include "binaries/loader_child.h"
#include "sandbox.h"
#include "symbols/store.h"

#include <ftw.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

struct scene {
    char folder[32];
    char *script;
    int binary;
    struct buffer image;
    struct build_id id;
};

static int make_scene(void **state)
{
    struct scene *scene = *state = xnew(struct scene);

    memcpy(scene->folder, "/tmp/perfcomp-loader-XXXXXX", 28);
    assert_non_null(mkdtemp(scene->folder));
    scene->script = xasprintf("%s/child", scene->folder);
    scene->binary = open(OWN_PROGRAM, O_RDONLY | O_CLOEXEC);
    read_binary(OWN_PROGRAM, &scene->image);

    _cleanup_(elf_file_freep) struct elf_file *file = open_image(&scene->image);
    scene->id = file->build_id;
    return 0;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static int free_scene(void **state)
{
    struct scene *scene = *state;
    int r = nftw(scene->folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);

    close_fd(&scene->binary);
    buffer_done(&scene->image);
    free(scene->script);
    free(scene);
    assert_int_equal(waitpid(-1, NULL, WNOHANG), -1); /* no child is left */
    return r;
}

static struct loader *real_loader(const struct scene *scene)
{
    return loader_new(&(struct loader_options){.store = scene->folder, .program = LOADER_PATH});
}

/* Its child is a shell script, which finds the socket at descriptor 3. */
static struct loader *scripted_loader(const struct scene *scene, const char *script,
                                      uint64_t timeout_ns)
{
    _cleanup_(fclosep) FILE *file = fopen(scene->script, "we");

    fprintf(file, "#!/bin/sh\n%s\n", script);
    assert_int_equal(fchmod(fileno(file), 0700), 0);
    return loader_new(&(struct loader_options){.program = scene->script, .timeout_ns = timeout_ns});
}

static int save_symbols(struct loader *loader, int fd, const struct build_id *id)
{
    struct symbols_saved saved;

    return loader_save_symbols(loader, fd, &(struct loader_origin){-1, "/test", *id}, NULL, &saved);
}

static struct build_id identify(struct loader *loader, int fd)
{
    struct build_id id = {0};
    int r = loader_identify(loader, fd, &id);

    if (r < 0)
        fail_msg("%s", error_text(r));
    return id;
}

static void a_binary_gives_its_id_and_its_table(void **state)
{
    struct scene *scene = *state;
    _cleanup_(loader_freep) struct loader *loader = real_loader(scene);
    _cleanup_(unwind_table_freep) struct unwind_table *table = NULL;
    _cleanup_(unwind_table_freep) struct unwind_table *expected = table_of_image(&scene->image);
    struct build_id id = identify(loader, scene->binary);

    assert_true(id.size && build_id_equal(&id, &scene->id));
    loader_rest(loader);
    assert_int_equal(waitpid(-1, NULL, WNOHANG), -1);
    assert_int_equal(loader_build_table(loader, scene->binary, NULL, NULL, &table), 0);
    for (size_t offset = 0; offset < scene->image.size; offset += 7)
        assert_memory_equal(unwind_table_find(table, offset), unwind_table_find(expected, offset),
                            sizeof(struct unwind_rule));
    assert_true(loader_usage(loader).cpu_ns > 0);
    assert_int_equal(loader_usage(loader).failures, 0);
}

static void the_vdso_needs_no_file(void **state)
{
    _cleanup_(loader_freep) struct loader *loader = real_loader(*state);
    _cleanup_(unwind_table_freep) struct unwind_table *table = NULL;
    struct build_id id = identify(loader, LOADER_VDSO);
    size_t described = 0;

    assert_int_equal(loader_build_table(loader, LOADER_VDSO, NULL, NULL, &table), 0);
    for (size_t offset = 0; offset < 16384; offset++)
        described += unwind_table_find(table, offset)->kind == RULE_OFFSET;
    assert_true(described > 100);
    assert_int_equal(save_symbols(loader, LOADER_VDSO, &id), 0);
    assert_true(loader_usage(loader).symbol_bytes > 0);
}

static void symbols_are_saved_once_and_within_their_room(void **state)
{
    struct scene *scene = *state;
    _cleanup_(loader_freep) struct loader *loader = real_loader(scene);
    _cleanup_free_ char *saved = xasprintf("%s/symbols/%s", scene->folder,
                                           symbol_store_file(&scene->id, SYMBOL_FILE_ELF).text);
    struct build_id id = identify(loader, scene->binary);

    loader_set_symbol_room(loader, 100);
    assert_int_equal(save_symbols(loader, scene->binary, &id), -EDQUOT);
    loader_set_symbol_room(loader, GiB);
    assert_int_equal(save_symbols(loader, scene->binary, &id), 0);
    assert_int_equal(access(saved, R_OK), 0);

    uint64_t bytes = loader_usage(loader).symbol_bytes;
    assert_true(bytes > 0);
    assert_int_equal(save_symbols(loader, scene->binary, &id), 0);
    assert_int_equal(loader_usage(loader).symbol_bytes, bytes);
}

static void other_rules_under_the_same_id_get_a_content_key(void **state)
{
    struct scene *scene = *state;
    _cleanup_(loader_freep) struct loader *loader = real_loader(scene);
    _cleanup_(elf_file_freep) struct elf_file *file = open_image(&scene->image);
    GElf_Shdr rules;

    assert_non_null(elf_file_section(file, ".eh_frame", &rules));
    scene->image.data[rules.sh_offset + rules.sh_size / 2] ^= 1;
    _cleanup_close_ int impostor = file_holding(scene->image.data, scene->image.size);
    assert_false(identify(loader, scene->binary).is_content_key);
    assert_true(identify(loader, impostor).is_content_key);
    assert_false(identify(loader, scene->binary).is_content_key);
}

static void a_bad_file_is_explained_and_costs_no_child(void **state)
{
    struct scene *scene = *state;
    _cleanup_(loader_freep) struct loader *loader = real_loader(scene);
    _cleanup_close_ int text = file_holding("text", 4);
    struct build_id id;

    assert_int_equal(loader_identify(loader, text, &id), -ENOEXEC);
    assert_string_equal(error_text(-ENOEXEC), "not an ELF file");
    assert_int_equal(loader_identify(loader, -1, &id), -EBADF);
    identify(loader, scene->binary);
    assert_int_equal(loader_usage(loader).failures, 0);
}

static void the_child_is_confined(void **state)
{
    struct scene *scene = *state;
    _cleanup_(buffer_done) struct buffer status = {0};
    struct loader_request request = {.protocol = LOADER_PROTOCOL, .job = LOADER_IDENTIFY};
    struct child_limits limits = {monotonic_ns() + NS_PER_MIN, -1};
    struct child child = {0};
    struct loader_reply reply;

    assert_int_equal(child_start(&child, LOADER_PATH), 0);
    assert_int_equal(child_send(&child, &request, (int[]){scene->binary, -1, -1}), 0);
    assert_int_equal(child_receive(&child, &reply, sizeof(reply), &limits), 0);
    _cleanup_free_ char *path = xasprintf("/proc/%d/status", child.pid);
    assert_int_equal(read_file_at(AT_FDCWD, path, MiB, &status), 0);
    child_stop(&child, false);

    assert_non_null(strstr(buffer_text(&status), "CapPrm:\t0000000000000000"));
    assert_non_null(strstr(buffer_text(&status), "CapEff:\t0000000000000000"));
    assert_non_null(strstr(buffer_text(&status), "NoNewPrivs:\t1"));
    assert_non_null(strstr(buffer_text(&status), "Seccomp:\t2"));
}

static bool is_refused(int result)
{
    return result < 0 && errno == EPERM;
}

static void the_sandbox_limits_memory_sockets_and_signals(void **state)
{
    struct rlimit memory;
    pid_t pid = fork();
    int status;

    (void)state;
    if (pid == 0)
        _exit(sandbox_enter() < 0 || getrlimit(RLIMIT_AS, &memory) < 0 ||
              memory.rlim_max > SANDBOX_MEMORY_BYTES ||
              !is_refused(socket(AF_UNIX, SOCK_STREAM, 0)) || !is_refused(kill(getpid(), 0)));
    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_int_equal(status, 0);
}

static void a_stuck_child_is_killed(void **state)
{
    struct scene *scene = *state;
    _cleanup_(loader_freep) struct loader *loader =
        scripted_loader(scene, "exec sleep 600", 50 * NS_PER_MS);
    struct build_id id;

    assert_int_equal(loader_identify(loader, scene->binary, &id), -ETIMEDOUT);
    assert_int_equal(loader_identify(loader, scene->binary, &id), -ETIMEDOUT);
    assert_int_equal(loader_usage(loader).failures, 2);
}

static void a_child_that_dies_is_replaced(void **state)
{
    struct scene *scene = *state;
    _cleanup_(loader_freep) struct loader *loader =
        scripted_loader(scene, "[ -e $0.ran ] && exec " LOADER_PATH "; head -c 1 <&3 >$0.ran", 0);
    struct build_id id;

    assert_int_equal(loader_identify(loader, scene->binary, &id), -ECHILD);
    identify(loader, scene->binary);
    assert_int_equal(loader_usage(loader).failures, 1);
}

static void a_child_that_died_idle_costs_no_file(void **state)
{
    struct scene *scene = *state;
    _cleanup_(loader_freep) struct loader *loader =
        scripted_loader(scene, "echo $$ >$0.pid; exec " LOADER_PATH, 0);
    _cleanup_free_ char *pid_file = xasprintf("%s.pid", scene->script);
    siginfo_t ending;
    long long pid;

    identify(loader, scene->binary);
    assert_int_equal(read_number_file(pid_file, &pid), 0);
    assert_int_equal(kill((pid_t)pid, SIGKILL), 0);
    assert_int_equal(waitid(P_PID, (id_t)pid, &ending, WEXITED | WNOWAIT), 0);
    identify(loader, scene->binary);
}

static void nonsense_from_the_child_is_refused(void **state)
{
    struct scene *scene = *state;
    _cleanup_(loader_freep) struct loader *loader =
        scripted_loader(scene, "exec yes >&3 2>/dev/null", 0);
    struct unwind_table *table;

    assert_int_equal(loader_build_table(loader, scene->binary, NULL, NULL, &table), -ECHILD);
}

static void a_missing_program_is_not_the_files_fault(void **state)
{
    struct scene *scene = *state;
    _cleanup_(loader_freep) struct loader *loader =
        loader_new(&(struct loader_options){.program = scene->script});
    struct build_id id;

    assert_int_equal(loader_identify(loader, scene->binary, &id), -EAGAIN);
    assert_non_null(strstr(error_text(-EAGAIN), scene->script));
}

static void *cancel(void *loader)
{
    loader_cancel(loader);
    return NULL;
}

static void another_thread_can_cancel(void **state)
{
    struct scene *scene = *state;
    _cleanup_(loader_freep) struct loader *loader = scripted_loader(scene, "exec sleep 600", 0);
    struct build_id id;
    pthread_t thread;

    assert_int_equal(thread_start(&thread, "cancel", cancel, loader), 0);
    assert_int_equal(loader_identify(loader, scene->binary, &id), -ECANCELED);
    pthread_join(thread, NULL);
}

static void calls_wait_until_their_cpu_time_is_earned(void **state)
{
    struct scene *scene = *state;
    _cleanup_(loader_freep) struct loader *loader = loader_new(
        &(struct loader_options){.program = LOADER_PATH, .cpu_burst_ns = 1, .cpu_percent = 10});
    uint64_t began = monotonic_ns();

    identify(loader, scene->binary);
    /* The kernel may not have counted the time of a child that still runs. */
    loader_rest(loader);
    uint64_t used = loader_usage(loader).cpu_ns;
    identify(loader, scene->binary);
    assert_true(used > 0);
    assert_true(monotonic_ns() - began >= 10 * (used - 1));
}

static struct build *add_idle_table(struct binary_cache *cache, uint64_t number, bool is_partial)
{
    struct binary *binary = binary_cache_get(cache, &(struct file_version){.inode = number});
    struct build_id id = build_id_from(&number, sizeof(number));
    _cleanup_(rows_done) struct rows rows = {0};
    struct unwind_table *table = table_of_rows(&rows);

    if (is_partial)
        unwind_table_set_pages(table, &(struct unwind_pages){.count = 1});
    binary_cache_identify(cache, binary, &id);
    assert_true(binary_cache_add_table(cache, binary, table));
    binary->build->last_used_ns = number;
    return binary->build;
}

static void idle_partial_tables_do_not_pile_up(void **state)
{
    pthread_rwlock_t readers = PTHREAD_RWLOCK_INITIALIZER;
    _cleanup_(binary_cache_done) struct binary_cache cache;
    const struct build *whole, *oldest, *newest = NULL;

    (void)state;
    binary_cache_init(&cache, &readers);
    whole = add_idle_table(&cache, 0, false);
    oldest = add_idle_table(&cache, 1, true);
    for (uint64_t number = 2; number < 1000; number++)
        newest = add_idle_table(&cache, number, true);
    assert_int_equal(cache.partial_tables, 512);
    assert_true(whole->table && newest->table && !oldest->table);
}

#define scene_test(test) cmocka_unit_test_setup_teardown(test, make_scene, free_scene)

int main(void)
{
    const struct CMUnitTest tests[] = {
        scene_test(a_binary_gives_its_id_and_its_table),
        scene_test(the_vdso_needs_no_file),
        scene_test(symbols_are_saved_once_and_within_their_room),
        scene_test(other_rules_under_the_same_id_get_a_content_key),
        scene_test(a_bad_file_is_explained_and_costs_no_child),
        scene_test(the_child_is_confined),
        cmocka_unit_test(the_sandbox_limits_memory_sockets_and_signals),
        scene_test(a_stuck_child_is_killed),
        scene_test(a_child_that_dies_is_replaced),
        scene_test(a_child_that_died_idle_costs_no_file),
        scene_test(nonsense_from_the_child_is_refused),
        scene_test(a_missing_program_is_not_the_files_fault),
        scene_test(another_thread_can_cancel),
        cmocka_unit_test(idle_partial_tables_do_not_pile_up),
        scene_test(calls_wait_until_their_cpu_time_is_earned),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
