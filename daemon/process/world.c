#include "process/world.h"

#include "base/cursor.h"
#include "process/names/names.h"

#include <sys/sysmacros.h>

void world_done(struct world *world)
{
    table_done(&world->table);
    cgroups_done(&world->cgroups);
    sightings_done(&world->sightings);
    array_free(&world->without_cgroup.pids);
}

static struct task_ids read_ids(struct cursor *body)
{
    uint32_t pid = cursor_u32(body);

    return (struct task_ids){pid, cursor_u32(body)};
}

/* Tasks outside our pid namespace are 0, and those already reaped are -1. */
static bool is_known_task(struct task_ids ids)
{
    return (int32_t)ids.pid > 0 && (int32_t)ids.tid > 0;
}

static void apply_task(struct world *world, uint32_t type, struct cursor *body, uint64_t time_ns)
{
    struct task_ids pids = read_ids(body), tids = read_ids(body);
    struct task_ids own = {pids.pid, tids.pid}, parent = {pids.tid, tids.tid};

    if (!is_known_task(own))
        return;
    if (type == PERF_RECORD_FORK)
        table_fork(&world->table, own, parent, time_ns);
    else
        table_exit(&world->table, own, time_ns);
}

static void apply_comm(struct world *world, bool is_exec, struct cursor *body, uint64_t time_ns)
{
    struct task_ids ids = read_ids(body);
    const char *comm = cursor_text(body);

    if (!comm || !is_known_task(ids))
        return;
    if (!is_exec) {
        table_rename(&world->table, ids, comm, time_ns);
        return;
    }
    table_exec(&world->table, ids.pid, comm, time_ns);
    if (world->cgroups.from_proc && world->without_cgroup.pids.count < SIGHTINGS_MAX)
        array_push(&world->without_cgroup.pids, ids.pid);
}

/* Some kernels set the build-id flag for us when another tool asks, yet these fields are sound. */
static struct file_key read_file_key(struct cursor *body)
{
    uint32_t major = cursor_u32(body), minor = cursor_u32(body);
    uint64_t inode = cursor_u64(body), generation = cursor_u64(body);

    return (struct file_key){makedev(major, minor), inode, generation};
}

static void apply_mapping(struct world *world, struct cursor *body, uint64_t time_ns)
{
    struct task_ids ids = read_ids(body);
    struct mapping mapping = {.start = cursor_u64(body), .since_ns = time_ns};
    struct image *image = table_current_image(&world->table, ids.pid);
    struct file_key key;
    const char *name;

    mapping.end = mapping.start + cursor_u64(body);
    mapping.offset = cursor_u64(body);
    key = read_file_key(body);
    cursor_u64(body); /* protection and flags */
    name = cursor_text(body);
    if (!name || !is_known_task(ids))
        return;
    if (!mapping_name_is_anonymous(name)) {
        struct file_site site = {ids.pid, ids.tid, image ? image->parent_pid : 0, mapping.start,
                                 mapping.end};

        mapping.file = sightings_add(&world->sightings, &key, name, &site, time_ns);
    } else if (image && !image->has_jit) {
        /* Its perf map must be found before the process ends, which may be before a worker wakes.
         */
        image->has_jit = true;
        names_follow_jit(world->names, (int32_t)ids.pid, image->life.serial);
    }
    table_map(&world->table, ids.pid, &mapping);
    mapped_file_unref(mapping.file);
}

static void apply_cgroup(struct world *world, struct cursor *body, uint64_t time_ns)
{
    uint64_t id = cursor_u64(body);
    const char *path = cursor_text(body);

    if (path)
        cgroups_announce(&world->cgroups, id, path, time_ns);
}

void world_apply(struct world *world, const struct perf_event_header *record, uint64_t time_ns)
{
    struct cursor body = cursor_over(record + 1, record->size - sizeof(*record));

    /* It lies in a hole, where its cause may be missing. */
    if (time_ns < world->table.complete_ns)
        return;
    switch (record->type) {
    case PERF_RECORD_FORK:
    case PERF_RECORD_EXIT:
        apply_task(world, record->type, &body, time_ns);
        break;
    case PERF_RECORD_COMM:
        apply_comm(world, record->misc & PERF_RECORD_MISC_COMM_EXEC, &body, time_ns);
        break;
    case PERF_RECORD_MMAP2:
        apply_mapping(world, &body, time_ns);
        break;
    case PERF_RECORD_CGROUP:
        apply_cgroup(world, &body, time_ns);
        break;
    default:
        break;
    }
}
