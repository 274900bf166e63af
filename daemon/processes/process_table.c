#include "processes/process_table.h"

#include "base/radix_sort.h"
#include "base/text.h"
#include "perfdata/format.h"

/* An exiting task is sampled after its EXIT record, while it frees its memory. */
#define EXIT_GRACE_NS (2 * NS_PER_SEC)

/* Mapping the vdso ends an exec; this is for processes that get none. */
#define EXEC_MAX_NS (500 * NS_PER_MS)

/* With less than this waiting for the next sweep, processes no longer come in crowds. */
#define FREE_LISTS_GARBAGE_MIN 256

/* The kernel hands out ids in order, so the slots of the next ones can be fetched early. */
#define IDS_AHEAD 4

typedef void lifetime_free(struct process_table *table, struct lifetime *life);

static void tell_of_mappings(const struct process_table *table, struct image *image)
{
    if (!table->observer.mapped)
        return;
    array_for_each (mapping, &image->mappings->live)
        table->observer.mapped(table->observer.context, image, mapping);
}

static void tell_of_end(const struct process_table *table, struct image *image)
{
    if (image->runtime)
        table->observer.freed(table->observer.context, image);
    image->runtime = NULL;
}

static void image_free(struct process_table *table, struct lifetime *life)
{
    struct image *image = (struct image *)life;

    tell_of_end(table, image);
    mappings_unref(image->mappings);
    array_free(&image->threads);
    free_list_put(&table->free_images, image);
    table->image_count--;
}

static void task_free(struct process_table *table, struct lifetime *life)
{
    free_list_put(&table->free_tasks, life);
    table->task_count--;
}

static void free_history(struct process_table *table, struct lifetime *life,
                         lifetime_free *free_one)
{
    while (life) {
        struct lifetime *earlier = life->earlier;

        free_one(table, life);
        life = earlier;
    }
}

void process_table_init(struct process_table *table, uint64_t now_ns)
{
    *table = (struct process_table){.complete_ns = now_ns};
}

static void empty_free_lists(struct process_table *table)
{
    free_list_done(&table->free_images);
    free_list_done(&table->free_tasks);
    mapping_pool_done(&table->pool);
}

void process_table_done(struct process_table *table)
{
    map_for_each (slot, &table->images)
        free_history(table, slot->value, image_free);
    map_for_each (slot, &table->tasks)
        free_history(table, slot->value, task_free);
    map_done(&table->images);
    map_done(&table->tasks);
    array_free(&table->unread);
    empty_free_lists(table);
}

void process_table_observe(struct process_table *table, const struct image_observer *observer)
{
    map_for_each (slot, &table->images)
        for (struct lifetime *life = slot->value; life; life = life->earlier)
            tell_of_end(table, (struct image *)life);
    table->observer = observer ? *observer : (struct image_observer){0};
    map_for_each (slot, &table->images)
        tell_of_mappings(table, slot->value);
}

static const struct lifetime *lifetime_at(const struct map *map, uint32_t id, uint64_t time_ns)
{
    const struct lifetime *life = map_get(map, id);

    while (life && life->since_ns > time_ns)
        life = life->earlier;
    return life && time_ns < life->until_ns ? life : NULL;
}

const struct image *process_table_find_image(const struct process_table *table, uint32_t pid,
                                             uint64_t time_ns, bool *ret_in_doubt)
{
    const struct image *image = (const struct image *)lifetime_at(&table->images, pid, time_ns);

    *ret_in_doubt = time_ns >= (image ? image->doubt_ns : table->doubt_ns);
    return *ret_in_doubt ? NULL : image;
}

const struct task *process_table_find_task(const struct process_table *table, struct task_ids ids,
                                           uint64_t time_ns)
{
    const struct task *task = (const struct task *)lifetime_at(&table->tasks, ids.tid, time_ns);

    return task && task->pid == ids.pid && task->named ? task : NULL;
}

struct image *process_table_current_image(const struct process_table *table, uint32_t pid)
{
    struct image *image = map_get(&table->images, pid);

    return image && image->life.until_ns == TIME_NEVER ? image : NULL;
}

static void end_lifetime(struct process_table *table, struct lifetime *life, uint64_t until_ns)
{
    if (!life || life->until_ns <= until_ns)
        return;
    life->until_ns = until_ns;
    table->garbage++;
}

static void begin_lifetime(struct process_table *table, struct map *map, uint32_t id,
                           struct lifetime *life, uint64_t since_ns)
{
    *life = (struct lifetime){++table->last_serial, since_ns, TIME_NEVER, TIME_NEVER, NULL};
    life->earlier = map_put(map, id, life);
}

static void mark_exited(struct process_table *table, struct lifetime *life, uint64_t time_ns)
{
    if (life->exited_ns != TIME_NEVER)
        return;
    life->exited_ns = time_ns;
    table->garbage++;
}

/* After an exec by a thread other than the first, that thread never reports its exit. */
static void end_image(struct process_table *table, struct image *image, uint64_t time_ns)
{
    array_for_each (tid, &image->threads) {
        struct task *task = map_get(&table->tasks, *tid);

        if (task && task->pid == image->pid)
            mark_exited(table, &task->life, time_ns);
    }
    array_free(&image->threads);
    end_lifetime(table, &image->life, MIN(time_ns, image->doubt_ns));
}

static bool has_room(struct process_table *table, size_t entries)
{
    table->pool.refusals += entries >= PROCESS_TABLE_ENTRIES_MAX;
    return entries < PROCESS_TABLE_ENTRIES_MAX;
}

/* NULL when the table is full. It begins with the mappings INHERITED, or with none. */
static struct image *begin_image(struct process_table *table, uint32_t pid, uint64_t since_ns,
                                 struct mappings *inherited)
{
    struct image *image = process_table_current_image(table, pid);

    if (image)
        end_image(table, image, since_ns);
    if (!has_room(table, table->image_count))
        return NULL;
    table->image_count++;
    image = memset(free_list_take(&table->free_images, sizeof(*image)), 0, sizeof(*image));
    begin_lifetime(table, &table->images, pid, &image->life, since_ns);
    image->pid = pid;
    image->doubt_ns = TIME_NEVER;
    image->mappings = inherited ? mappings_ref(inherited) : mappings_new(&table->pool);
    return image;
}

/* NULL when the table is full. */
static struct task *begin_task(struct process_table *table, struct task_ids ids, const char *comm,
                               uint64_t since_ns)
{
    struct task *task;

    end_lifetime(table, map_get(&table->tasks, ids.tid), since_ns);
    if (!has_room(table, table->task_count))
        return NULL;
    table->task_count++;
    task = free_list_take(&table->free_tasks, sizeof(*task));
    begin_lifetime(table, &table->tasks, ids.tid, &task->life, since_ns);
    task->pid = ids.pid;
    task->named = comm;
    text_copy(task->comm, sizeof(task->comm), comm ? comm : "");
    return task;
}

static struct image *begin_unread_image(struct process_table *table, uint32_t pid,
                                        uint64_t since_ns)
{
    struct image *image = begin_image(table, pid, since_ns, NULL);

    if (image) {
        image->doubt_ns = since_ns;
        array_push(&table->unread, pid);
    }
    return image;
}

/* What happens to a process that /proc has yet to show is kept, and will outrank /proc. */
static struct image *image_to_change(struct process_table *table, uint32_t pid)
{
    struct image *image = process_table_current_image(table, pid);

    if (image || table->doubt_ns == TIME_NEVER)
        return image;
    return begin_unread_image(table, pid, table->complete_ns);
}

static struct image *fork_image(struct process_table *table, uint32_t pid, uint32_t parent_pid,
                                uint64_t time_ns)
{
    const struct image *parent = process_table_current_image(table, parent_pid);
    bool known = parent && parent->doubt_ns == TIME_NEVER;
    struct image *image = known ? begin_image(table, pid, time_ns, parent->mappings)
                                : begin_unread_image(table, pid, time_ns);

    if (!image)
        return NULL;
    image->parent_pid = parent_pid;
    if (known) {
        image->cgroup = parent->cgroup;
        if (parent->runtime)
            tell_of_mappings(table, image);
    }
    return image;
}

void process_table_fork(struct process_table *table, struct task_ids child, struct task_ids parent,
                        uint64_t time_ns)
{
    const struct task *creator = process_table_find_task(table, parent, time_ns);
    struct image *image = child.pid == child.tid ? fork_image(table, child.pid, parent.pid, time_ns)
                                                 : image_to_change(table, child.pid);

    if (begin_task(table, child, creator ? creator->comm : NULL, time_ns) && image)
        array_push(&image->threads, child.tid);
    map_prefetch(&table->images, child.tid + IDS_AHEAD);
    map_prefetch(&table->tasks, child.tid + IDS_AHEAD);
}

void process_table_exec(struct process_table *table, uint32_t pid, const char *comm,
                        uint64_t time_ns)
{
    const struct image *before = process_table_current_image(table, pid);
    struct image *image = begin_image(table, pid, time_ns, NULL);

    begin_task(table, (struct task_ids){pid, pid}, comm, time_ns);
    if (!image)
        return;
    image->parent_pid = before ? before->parent_pid : 0;
    image->cgroup = before ? before->cgroup : 0;
    image->exec_until_ns = time_ns + EXEC_MAX_NS;
    array_push(&image->threads, pid);
}

void process_table_rename(struct process_table *table, struct task_ids ids, const char *comm,
                          uint64_t time_ns)
{
    const struct task *task = process_table_find_task(table, ids, time_ns);

    if (!(task && streq(task->comm, comm)) && image_to_change(table, ids.pid))
        begin_task(table, ids, comm, time_ns);
}

static void forget_thread(struct image *image, uint32_t tid)
{
    for (size_t i = image->threads.count; i-- > 0;) {
        if (image->threads.items[i] == tid) {
            image->threads.items[i] = image->threads.items[--image->threads.count];
            return;
        }
    }
}

void process_table_exit(struct process_table *table, struct task_ids ids, uint64_t time_ns)
{
    struct image *image = image_to_change(table, ids.pid);
    struct task *task = map_get(&table->tasks, ids.tid);

    if (!image)
        return;
    if (!task || task->life.until_ns != TIME_NEVER)
        task = begin_task(table, ids, NULL, time_ns);
    if (task)
        mark_exited(table, &task->life, time_ns);
    forget_thread(image, ids.tid);
    if (image->threads.count || image->doubt_ns != TIME_NEVER)
        return;
    array_free(&image->threads);
    mark_exited(table, &image->life, time_ns);
}

void process_table_map(struct process_table *table, uint32_t pid, const struct mapping *mapping)
{
    struct image *image = image_to_change(table, pid);

    if (!image)
        return;
    table->garbage += mappings_overlap(image->mappings, mapping->start, mapping->end);
    mappings_add(&image->mappings, mapping);
    if (table->observer.mapped)
        table->observer.mapped(table->observer.context, image, mapping);
    if (mapping->file && !mapping->file->key.inode && streq(mapping->file->path, VDSO_MAP_NAME))
        image->exec_until_ns = MIN(image->exec_until_ns, mapping->since_ns);
}

void process_table_lose(struct process_table *table, uint64_t since_ns, uint64_t until_ns)
{
    table->doubt_ns = MIN(table->doubt_ns, since_ns);
    table->complete_ns = until_ns;
    map_for_each (slot, &table->tasks)
        end_lifetime(table, slot->value, since_ns);
    map_for_each (slot, &table->images) {
        struct image *image = slot->value;

        image->threads.count = 0;
        if (image->life.exited_ns == TIME_NEVER)
            image->doubt_ns = MIN(image->doubt_ns, since_ns);
        else
            end_lifetime(table, &image->life, since_ns);
    }
}

static bool is_past(const struct lifetime *life, uint64_t horizon_ns)
{
    return life->until_ns <= horizon_ns ||
           (life->exited_ns != TIME_NEVER && life->exited_ns + EXIT_GRACE_NS <= horizon_ns);
}

/* Frees the stretches before LIFE that are past, and counts the ended ones that remain. */
static void sweep_earlier(struct process_table *table, struct lifetime *life, uint64_t horizon_ns,
                          lifetime_free *free_one)
{
    table->garbage += life->until_ns != TIME_NEVER || life->exited_ns != TIME_NEVER;
    for (; life->earlier && !is_past(life->earlier, horizon_ns); life = life->earlier)
        table->garbage++;
    free_history(table, take_ptr(&life->earlier), free_one);
}

struct slot_list {
    ARRAY(struct map_slot) slots;
};

/* Ids come in order, and so does their memory: in this order a sweep misses the caches far less. */
static void list_by_id(const struct map *map, struct slot_list *list)
{
    array_reserve(&list->slots, map->count);
    map_for_each (slot, map)
        array_push(&list->slots, *slot);
    array_sort_by(&list->slots, key);
}

static void sweep_images(struct process_table *table, uint64_t horizon_ns)
{
    _cleanup_(array_done) struct slot_list list = {0};

    list_by_id(&table->images, &list);
    array_for_each (slot, &list.slots) {
        struct image *image = slot->value;

        if (is_past(&image->life, horizon_ns)) {
            free_history(table, map_remove(&table->images, slot->key), image_free);
            continue;
        }
        sweep_earlier(table, &image->life, horizon_ns, image_free);
        if (image->life.exited_ns != TIME_NEVER)
            continue;
        mappings_prune(image->mappings, horizon_ns);
        table->garbage += image->mappings->replaced.count > 0;
    }
}

/* A first thread that has exited still gives its process a name. */
static bool names_a_process(const struct process_table *table, uint64_t tid,
                            const struct task *task)
{
    return tid == task->pid && task->life.until_ns == TIME_NEVER && map_get(&table->images, tid);
}

static void sweep_tasks(struct process_table *table, uint64_t horizon_ns)
{
    _cleanup_(array_done) struct slot_list list = {0};

    list_by_id(&table->tasks, &list);
    array_for_each (slot, &list.slots) {
        struct task *task = slot->value;

        if ((is_past(&task->life, horizon_ns) && !names_a_process(table, slot->key, task)) ||
            (!map_get(&table->images, task->pid) && task->life.since_ns < horizon_ns))
            free_history(table, map_remove(&table->tasks, slot->key), task_free);
        else
            sweep_earlier(table, &task->life, horizon_ns, task_free);
    }
}

void process_table_sweep(struct process_table *table, uint64_t horizon_ns)
{
    table->garbage = 0;
    sweep_images(table, horizon_ns);
    sweep_tasks(table, horizon_ns);
    if (table->garbage < FREE_LISTS_GARBAGE_MIN)
        empty_free_lists(table);
}

/* Reconciling with /proc. No record since complete_ns is missing, so what /proc shows, and no
 * record has changed, has been true since then. For the time between the start of the doubt and
 * complete_ns, there is one case in which we learn something: if all of the process's known
 * mappings are still there, it runs the same program, and its image is valid throughout. Otherwise
 * that time stays unknown. */

bool process_table_needs_reading(const struct process_table *table, uint32_t pid)
{
    const struct image *image = process_table_current_image(table, pid);

    return (image ? image->doubt_ns : table->doubt_ns) != TIME_NEVER;
}

void process_table_list_doubted(const struct process_table *table, struct pid_list *list)
{
    map_for_each (slot, &table->images) {
        const struct image *image = process_table_current_image(table, (uint32_t)slot->key);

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
static struct image *restart_image(struct process_table *table, struct image *old)
{
    __typeof__(old->threads) threads = old->threads;
    struct image *image;

    old->threads = (__typeof__(threads)){0};
    image = begin_image(table, old->pid, table->complete_ns, NULL);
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
    return begin_task(table, (struct task_ids){image->pid, thread->tid}, thread->comm, since_ns);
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

static void end_at_doubt(struct process_table *table, struct image *image)
{
    if (!image)
        return;
    image->life.until_ns = image->doubt_ns;
    table->garbage++;
}

void process_table_reconcile(struct process_table *table, const struct process_reading *reading)
{
    struct image *image = process_table_current_image(table, reading->pid);
    uint64_t since_ns = MAX(table->complete_ns, image ? image->life.since_ns : 0);

    /* A reading older than the image, or than a loss, will be made again. */
    if (!process_table_needs_reading(table, reading->pid) || reading->began_ns < since_ns)
        return;
    if (!reading->threads.count) {
        end_at_doubt(table, image);
        return;
    }
    if (!image)
        image = begin_image(table, reading->pid, since_ns, NULL);
    else if (image->life.since_ns < since_ns && !is_same_program(image, reading, since_ns))
        image = restart_image(table, image);
    if (!image)
        return;
    table->pool.refusals += reading->is_stuck;
    image->parent_pid = reading->parent_pid;
    image->doubt_ns = TIME_NEVER;
    add_mappings(image, reading, since_ns);
    add_threads(table, image, reading, since_ns);
    tell_of_mappings(table, image);
}
