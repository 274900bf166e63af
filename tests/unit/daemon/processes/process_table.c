#include "base/text.h"
#include "processes/procfs.h"

#include "check.h"

#define START_NS 100
#define PAGE 0x1000ULL
#define PID 7

static const struct task_ids leader = {PID, PID};

static struct mapping page_of_inode(uint64_t inode, uint64_t page, uint64_t time_ns)
{
    return (struct mapping){.start = page * PAGE,
                            .end = (page + 1) * PAGE,
                            .since_ns = time_ns,
                            .file = mapped_file_new(&(struct file_key){.inode = inode}, "/file")};
}

static void map_inode(struct process_table *table, uint32_t pid, uint64_t inode, uint64_t page,
                      uint64_t time_ns)
{
    struct mapping mapping = page_of_inode(inode, page, time_ns);

    process_table_map(table, pid, &mapping);
    mapped_file_unref(mapping.file);
}

/* What /proc shows: one thread and one page at 1; nothing at all if COMM is NULL. */
static void show(struct process_table *table, uint32_t pid, const char *comm, uint64_t inode,
                 uint64_t time_ns)
{
    _cleanup_(process_reading_done) struct process_reading reading = {.pid = pid,
                                                                      .began_ns = time_ns};

    if (comm) {
        array_push(&reading.threads, (struct process_thread){.tid = pid});
        text_copy(reading.threads.items[0].comm, COMM_SIZE, comm);
        array_push(&reading.mappings, page_of_inode(inode, 1, 0));
    }
    process_table_reconcile(table, &reading);
}

enum {
    UNKNOWN = 1000,
    IN_DOUBT,
    UNMAPPED
};

static uint64_t inode_at(const struct process_table *table, uint32_t pid, uint64_t page,
                         uint64_t time_ns)
{
    bool in_doubt;
    const struct image *image = process_table_find_image(table, pid, time_ns, &in_doubt);
    const struct mapping *mapping =
        image ? mappings_find(image->mappings, page * PAGE, time_ns) : NULL;

    if (!image)
        return in_doubt ? IN_DOUBT : UNKNOWN;
    return mapping ? mapping->file->key.inode : UNMAPPED;
}

static const char *comm_at(const struct process_table *table, struct task_ids ids, uint64_t time_ns)
{
    const struct task *task = process_table_find_task(table, ids, time_ns);

    return task ? task->comm : "?";
}

/* Process PID is called "old", and has inode 1 at page 1. */
static int make_table(void **state)
{
    struct process_table *table = *state = xnew(struct process_table);

    process_table_init(table, START_NS);
    assert_int_equal(inode_at(table, PID, 1, START_NS), IN_DOUBT);
    show(table, PID, "old", 1, START_NS + 10);
    table->doubt_ns = TIME_NEVER;
    return 0;
}

static int free_table(void **state)
{
    struct process_table *table = *state;
    size_t leaked;

    process_table_done(table);
    leaked = table->pool.count + table->image_count + table->task_count;
    free(table);
    return leaked != 0;
}

static void each_time_has_its_own_program_across_fork_exec_and_reuse(void **state)
{
    struct process_table *table = *state;
    struct task_ids child = {8, 8};

    process_table_fork(table, child, leader, 200);
    map_inode(table, PID, 5, 1, 250);
    process_table_exec(table, 8, "new", 300);
    map_inode(table, 8, 2, 1, 310);
    process_table_exit(table, child, 400);
    process_table_fork(table, child, leader, 500);

    assert_int_equal(inode_at(table, 8, 1, 199), UNKNOWN);
    assert_int_equal(inode_at(table, 8, 1, 299), 1);
    assert_int_equal(inode_at(table, 8, 1, 305), UNMAPPED);
    assert_int_equal(inode_at(table, 8, 1, 450), 2);
    assert_int_equal(inode_at(table, 8, 1, 500), 5);
    assert_string_equal(comm_at(table, child, 299), "old");
    assert_string_equal(comm_at(table, child, 450), "new");
    assert_string_equal(comm_at(table, child, 500), "old");
}

static void a_loss_leaves_an_unchanged_process_its_past(void **state)
{
    struct process_table *table = *state;

    process_table_lose(table, 200, 300);
    assert_int_equal(inode_at(table, PID, 1, 199), 1);
    assert_int_equal(inode_at(table, PID, 1, 250), IN_DOUBT);
    show(table, PID, "old", 1, 299);
    assert_int_equal(inode_at(table, PID, 1, 250), IN_DOUBT);
    show(table, PID, "old", 1, 400);
    assert_int_equal(inode_at(table, PID, 1, 250), 1);
    assert_string_equal(comm_at(table, leader, 250), "old");
}

static void a_lost_exec_leaves_a_hole_and_no_wrong_name(void **state)
{
    struct process_table *table = *state;

    process_table_lose(table, 200, 300);
    process_table_fork(table, (struct task_ids){PID, 9}, leader, 320);
    map_inode(table, PID, 3, 2, 350);
    show(table, PID, "new", 2, 400);
    table->doubt_ns = TIME_NEVER;

    assert_int_equal(inode_at(table, PID, 1, 199), 1);
    assert_int_equal(inode_at(table, PID, 1, 250), UNKNOWN);
    assert_int_equal(inode_at(table, PID, 1, 300), 2);
    assert_int_equal(inode_at(table, PID, 2, 349), UNMAPPED);
    assert_int_equal(inode_at(table, PID, 2, 350), 3);
    assert_string_equal(comm_at(table, leader, 250), "?");
    assert_string_equal(comm_at(table, leader, 300), "new");
    assert_int_equal(process_table_current_image(table, PID)->threads.count, 2);
}

static void a_mapping_replaced_after_a_loss_does_not_name_the_hole(void **state)
{
    struct process_table *table = *state;

    process_table_lose(table, 200, 300);
    map_inode(table, PID, 3, 1, 350);
    show(table, PID, "old", 3, 400);
    table->doubt_ns = TIME_NEVER;
    assert_int_equal(inode_at(table, PID, 1, 250), UNKNOWN);
    assert_int_equal(inode_at(table, PID, 1, 320), UNMAPPED);
    assert_int_equal(inode_at(table, PID, 1, 350), 3);
}

static void the_rest_of_a_stale_mapping_gives_way_to_proc(void **state)
{
    struct process_table *table = *state;
    struct mapping wide = page_of_inode(5, 1, 150);

    wide.end += PAGE;
    process_table_map(table, PID, &wide);
    mapped_file_unref(wide.file);
    process_table_lose(table, 200, 300);
    map_inode(table, PID, 3, 2, 350);
    show(table, PID, "old", 2, 400);
    assert_int_equal(inode_at(table, PID, 1, 400), 2);
}

static void one_mapping_over_thousands_frees_their_room(void **state)
{
    struct process_table *table = *state;
    struct mapping all = {.start = PAGE, .end = PAGE << 20, .since_ns = 300};
    const struct image *image = process_table_current_image(table, PID);

    for (uint64_t page = MAPPINGS_PER_PROCESS_MAX + 10; page > 1; page--)
        map_inode(table, PID, page, page, 200);
    assert_int_equal(table->pool.refusals, 10);
    process_table_map(table, PID, &all);
    assert_int_equal(image->mappings->live.count, 1);
    assert_in_range(image->mappings->live.capacity, 1, 32);
    assert_in_range(table->pool.count, 1, MAPPINGS_REPLACED_MAX + 1);
}

static void records_outrank_what_proc_showed_before_them(void **state)
{
    struct process_table *table = *state;

    process_table_lose(table, 200, 300);
    process_table_exec(table, PID, "new", 410);
    show(table, PID, "old", 1, 400);
    assert_int_equal(inode_at(table, PID, 1, 420), UNMAPPED);
    assert_string_equal(comm_at(table, leader, 420), "new");
}

static void the_child_of_a_doubted_process_inherits_nothing(void **state)
{
    struct process_table *table = *state;

    process_table_lose(table, 200, 300);
    process_table_fork(table, (struct task_ids){8, 8}, leader, 320);
    show(table, 8, NULL, 0, 400);
    table->doubt_ns = TIME_NEVER;
    assert_int_equal(inode_at(table, 8, 1, 330), UNKNOWN);
}

static void a_sweep_frees_only_what_every_reader_has_passed(void **state)
{
    struct process_table *table = *state;

    for (uint32_t pid = 100; pid < 200; pid++) {
        process_table_fork(table, (struct task_ids){pid, pid}, leader, 200);
        process_table_fork(table, (struct task_ids){pid, pid + 100}, (struct task_ids){pid, pid},
                           200);
        process_table_exec(table, pid, "new", 200);
        map_inode(table, pid, 2, 1, 200);
        process_table_exit(table, (struct task_ids){pid, pid}, 200);
    }
    map_inode(table, PID, 5, 1, 300);
    process_table_rename(table, leader, "renamed", 300);
    process_table_sweep(table, 299);
    assert_int_equal(inode_at(table, 150, 1, 299), 2);
    assert_int_equal(inode_at(table, PID, 1, 299), 1);
    assert_string_equal(comm_at(table, leader, 299), "old");
    process_table_sweep(table, NS_PER_MIN);
    assert_int_equal(table->image_count + table->task_count + table->pool.count, 3);
    assert_int_equal(table->garbage, 0);
    assert_string_equal(comm_at(table, leader, NS_PER_MIN), "renamed");
}

#define MODEL_PAGES 40
#define MODEL_STEPS 300

static void overlapping_mappings_agree_with_a_page_by_page_model(void **state)
{
    static uint64_t offsets[MODEL_STEPS + 1][MODEL_PAGES]; /* in the file; 0 if unmapped */
    struct mappings *set = mappings_new(&((struct process_table *)*state)->pool);
    struct mapped_file *file = mapped_file_new(&(struct file_key){0}, "/file");
    uint64_t seed = 1;

    for (uint64_t step = 1; step <= MODEL_STEPS; step++) {
        uint64_t first = draw(&seed, MODEL_PAGES),
                 end = first + 1 + draw(&seed, MODEL_PAGES - first);
        struct mappings *shared = mappings_ref(set);

        if (step % 2)
            mappings_unref(shared);
        mappings_add(&set, &(struct mapping){.start = first * PAGE,
                                             .end = end * PAGE,
                                             .offset = step << 20,
                                             .since_ns = step,
                                             .file = file});
        if (step % 2 == 0)
            mappings_unref(shared);
        memcpy(offsets[step], offsets[step - 1], sizeof(offsets[0]));
        for (uint64_t page = first; page < end; page++)
            offsets[step][page] = (step << 20) + (page - first) * PAGE;
    }
    for (uint64_t step = 0; step <= MODEL_STEPS; step++) {
        for (uint64_t page = 0; page < MODEL_PAGES; page++) {
            const struct mapping *found = mappings_find(set, page * PAGE, step);

            assert_int_equal(found ? found->offset + page * PAGE - found->start : 0,
                             offsets[step][page]);
        }
    }
    mappings_unref(set);
    mapped_file_unref(file);
}

static void add_at_random(struct mappings **set, struct mapped_file *file, uint64_t base,
                          uint64_t seed, uint64_t time_ns)
{
    uint64_t first = draw(&seed, MODEL_PAGES), end = first + 1 + draw(&seed, 8);

    mappings_add(set, &(struct mapping){.start = base + first * PAGE,
                                        .end = base + end * PAGE,
                                        .offset = draw(&seed, 2) * PAGE,
                                        .since_ns = time_ns,
                                        .file = draw(&seed, 3) ? file : NULL});
}

/* One file, mapped again and again at two offsets, asks for the same places all the time. */
static void stored_places_never_overlap_and_owe_nothing_to_addresses(void **state)
{
    const uint64_t bases[] = {0x55d0c0de0000, 0x7f1234567000};
    struct mapping_pool pools[2] = {0};
    struct mappings *sets[] = {mappings_new(&pools[0]), mappings_new(&pools[1])};
    struct mapped_file *file = mapped_file_new(&(struct file_key){0}, "/file");

    (void)state;
    for (uint64_t step = 1; step <= MODEL_STEPS; step++) {
        _cleanup_(map_done) struct map taken = {0};

        for (size_t i = 0; i < 2; i++)
            add_at_random(&sets[i], file, bases[i], step * 100, step);
        for (uint64_t at = 0; at < (MODEL_PAGES + 8) * PAGE; at += PAGE) {
            const struct mapping *one = mappings_find(sets[0], bases[0] + at, step);
            const struct mapping *other = mappings_find(sets[1], bases[1] + at, step);

            if (!one)
                continue;
            assert_int_equal(bases[0] + at + one->bias, bases[1] + at + other->bias);
            assert_in_range(bases[0] + at + one->bias, 1ULL << 56, 1ULL << 59);
            assert_true(map_add_key(&taken, bases[0] + at + one->bias));
        }
    }
    assert_int_equal(pools[0].refusals, 0);
    for (size_t i = 0; i < ARRAY_SIZE(sets); i++) {
        mappings_unref(sets[i]);
        mapping_pool_done(&pools[i]);
    }
    mapped_file_unref(file);
}

#define TABLE_TEST(test) cmocka_unit_test_setup_teardown(test, make_table, free_table)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TABLE_TEST(each_time_has_its_own_program_across_fork_exec_and_reuse),
        TABLE_TEST(a_loss_leaves_an_unchanged_process_its_past),
        TABLE_TEST(a_lost_exec_leaves_a_hole_and_no_wrong_name),
        TABLE_TEST(a_mapping_replaced_after_a_loss_does_not_name_the_hole),
        TABLE_TEST(the_rest_of_a_stale_mapping_gives_way_to_proc),
        TABLE_TEST(one_mapping_over_thousands_frees_their_room),
        TABLE_TEST(records_outrank_what_proc_showed_before_them),
        TABLE_TEST(the_child_of_a_doubted_process_inherits_nothing),
        TABLE_TEST(a_sweep_frees_only_what_every_reader_has_passed),
        TABLE_TEST(overlapping_mappings_agree_with_a_page_by_page_model),
        TABLE_TEST(stored_places_never_overlap_and_owe_nothing_to_addresses),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
