/*
 * Since table->complete_ns no record is missing, so what /proc shows, and no record has changed,
 * has held since then. Of the time before, back to the start of the doubt, we learn something only
 * if the process still maps all that it did: it is then the same program, and gets its past back.
 * Otherwise that stretch stays unknown.
 */
#include "processes/reconcile.h"

#include "base/text.h"

bool reconcile_is_needed(const struct process_table *table, uint32_t pid)
{
    const struct image *image = table_current_image(table, pid);

    return (image ? image->doubt_ns : table->doubt_ns) != TIME_NEVER;
}

void reconcile_list_doubted(const struct process_table *table, struct pid_list *list)
{
    map_for_each (slot, &table->images) {
        const struct image *image = table_current_image(table, (uint32_t)slot->key);

        if (image && image->doubt_ns != TIME_NEVER)
            array_push(&list->pids, image->pid);
    }
}

static int compare_address(const void *key, const void *item)
{
    uint64_t address = *(const uint64_t *)key;
    const struct mapping *mapping = item;

    return address < mapping->start ? -1 : address >= mapping->end;
}

static bool is_still_mapped(const struct process_reading *reading, const struct mapping *old)
{
    const struct mapping *now = NULL;

    if (reading->mappings.count)
        now = bsearch(&old->start, reading->mappings.items, reading->mappings.count, sizeof(*now),
                      compare_address);
    if (!now || !now->file || !old->file)
        return !old->file && !(now && now->file);
    return now->file->key.inode == old->file->key.inode &&
           now->file->key.device == old->file->key.device &&
           now->offset - now->start == old->offset - old->start;
}

static bool is_same_program(const struct image *image, const struct process_reading *reading,
                            uint64_t complete_ns)
{
    array_for_each (mapping, &image->mappings->live)
        if (mapping->mapped_ns < complete_ns && !is_still_mapped(reading, mapping))
            return false;
    /* /proc cannot vouch for what has been mapped over since. */
    array_for_each (mapping, &image->mappings->replaced)
        if (mapping->mapped_ns < complete_ns && mapping->until_ns >= complete_ns)
            return false;
    return true;
}

/* Begins a new image at complete_ns with just what records have told since. */
static struct image *start_afresh(struct process_table *table, struct image *old)
{
    __typeof__(old->threads) threads = old->threads;
    struct image *image;

    old->threads = (__typeof__(threads)){0};
    image = table_begin_image(table, old->pid, table->complete_ns);
    if (!image) {
        array_free(&threads);
        return NULL;
    }
    image->threads = threads;
    array_for_each (mapping, &old->mappings->live)
        if (mapping->mapped_ns >= table->complete_ns)
            mappings_add(&image->mappings, mapping);
    return image;
}

static void add_mappings(struct image *image, const struct process_reading *reading,
                         uint64_t since_ns)
{
    for (size_t i = reading->mappings.count; i-- > 0;) {
        struct mapping mapping = reading->mappings.items[i];

        mapping.since_ns = since_ns;
        if (!mappings_overlap(image->mappings, mapping.start, mapping.end))
            mappings_add(&image->mappings, &mapping);
    }
}

/* Returns the thread's entry, true from SINCE_NS on at the latest. */
static struct task *settle_thread(struct process_table *table, const struct image *image,
                                  const struct process_thread *thread, uint64_t since_ns)
{
    struct task *task = map_get(&table->tasks, thread->tid);

    if (task && task->pid == image->pid && task->life.until_ns == TIME_NEVER) {
        if (!task->named)
            text_copy(task->comm, sizeof(task->comm), thread->comm);
        task->named = true;
        return task;
    }
    if (task && task->pid == image->pid && task->life.since_ns >= image->life.since_ns &&
        task->named && streq(task->comm, thread->comm)) {
        task->life.until_ns = TIME_NEVER;
        return task;
    }
    return table_begin_task(table, (struct task_ids){image->pid, thread->tid}, thread->comm,
                            since_ns);
}

static void add_threads(struct process_table *table, struct image *image,
                        const struct process_reading *reading, uint64_t since_ns)
{
    _cleanup_(map_done) struct map listed = {0};

    array_for_each (tid, &image->threads)
        map_add_key(&listed, *tid);
    array_for_each (thread, &reading->threads) {
        struct task *task = settle_thread(table, image, thread, since_ns);

        if (task && thread->exited)
            task->life.exited_ns = MIN(task->life.exited_ns, reading->began_ns);
        if (task && task->life.exited_ns == TIME_NEVER && !map_get(&listed, thread->tid))
            array_push(&image->threads, thread->tid);
    }
    if (!image->threads.count) {
        image->life.exited_ns = reading->began_ns;
        table->garbage++;
    }
}

static void give_up(struct process_table *table, struct image *image)
{
    if (!image)
        return;
    image->life.until_ns = image->doubt_ns;
    table->garbage++;
}

void reconcile_process(struct process_table *table, const struct process_reading *reading)
{
    struct image *image = table_current_image(table, reading->pid);
    uint64_t since_ns = MAX(table->complete_ns, image ? image->life.since_ns : 0);

    /* A reading older than the image, or than a loss, will be made again. */
    if (!reconcile_is_needed(table, reading->pid) || reading->began_ns < since_ns)
        return;
    if (!reading->threads.count) {
        give_up(table, image);
        return;
    }
    if (!image)
        image = table_begin_image(table, reading->pid, since_ns);
    else if (image->life.since_ns < since_ns && !is_same_program(image, reading, since_ns))
        image = start_afresh(table, image);
    if (!image)
        return;
    table->pool.refusals += reading->is_stuck;
    image->parent_pid = reading->parent_pid;
    image->doubt_ns = TIME_NEVER;
    add_mappings(image, reading, since_ns);
    add_threads(table, image, reading, since_ns);
}
