#include "processes/world.h"

#include "base/cursor.h"
#include "base/text.h"
#include "names/names.h"
#include "processes/moved_text.h"

#include <sys/mman.h>
#include <sys/sysmacros.h>

/* A JIT may reuse the addresses of a library that was unloaded, and change them all the time. */
#define MOVES_MAX 4

/* Programs move their code as they start, before they make much other. */
#define SUSPICIONS_PER_IMAGE_MAX 8
#define SUSPECTS_MAX 256
#define FIRST_LOOK_NS (4 * NS_PER_MS)

void world_done(struct world *world)
{
    table_done(&world->table);
    cgroups_done(&world->cgroups);
    new_mappings_done(&world->new_mappings);
    array_free(&world->without_cgroup.pids);
    array_free(&world->suspects);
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
    if (world->cgroups.from_proc && world->without_cgroup.pids.count < NEW_MAPPINGS_MAX)
        array_push(&world->without_cgroup.pids, ids.pid);
}

/* Some kernels set the build-id flag for us when another tool asks, yet these fields are sound. */
static struct file_key read_file_key(struct cursor *body)
{
    uint32_t major = cursor_u32(body), minor = cursor_u32(body);
    uint64_t inode = cursor_u64(body), generation = cursor_u64(body);

    return (struct file_key){makedev(major, minor), inode, generation};
}

static bool may_be_moved(const struct mapping *old, const struct mapping *anonymous)
{
    return old->start < anonymous->end && old->end > anonymous->start && old->file &&
           old->file->moves < MOVES_MAX && old->file->path[0] == '/' &&
           !text_after_prefix(old->file->path, "/memfd:");
}

/* The part of OLD that ANONYMOUS covers, with a reference to a file that is yet to be compared. */
static struct mapping moved_part(struct world *world, const struct image *image, uint32_t tid,
                                 const struct mapping *old, const struct mapping *anonymous)
{
    struct file_site site = {image->pid, tid, image->parent_pid, MAX(old->start, anonymous->start),
                             MIN(old->end, anonymous->end)};
    struct mapping part = {
        .start = site.start,
        .end = site.end,
        .offset = old->offset + (site.start - old->start),
        .since_ns = MAX(anonymous->since_ns, old->since_ns),
    };

    part.file = new_mappings_add_moved(&world->new_mappings, old->file, part.offset, &site);
    /* It could change with no record. It keeps its file for the mprotect() that may follow. */
    if (part.file && anonymous->is_writable)
        moved_text_reject(part.file);
    return part;
}

struct moved_parts {
    ARRAY(struct mapping) list;
};

static void map_parts(struct world *world, uint32_t pid, struct moved_parts *parts)
{
    array_for_each (part, &parts->list) {
        table_map(&world->table, pid, part);
        mapped_file_unref(part->file);
    }
    array_free(&parts->list);
}

void world_apply_moves(struct world *world, const struct suspect *suspect,
                       const struct process_reading *reading)
{
    const struct image *image = table_current_image(&world->table, suspect->pid);
    struct moved_parts parts = {0};

    if (!image || image->life.serial != suspect->image)
        return;
    array_for_each (anonymous, &reading->mappings) {
        struct mapping seen = *anonymous;

        seen.since_ns = suspect->since_ns;
        array_for_each (old, &image->mappings->live)
            if (may_be_moved(old, &seen) && !old->file->moves && old->mapped_ns < reading->began_ns)
                array_push(&parts.list, moved_part(world, image, image->pid, old, &seen));
    }
    map_parts(world, image->pid, &parts);
}

static void suspect_of_moving(struct world *world, struct image *image, uint64_t time_ns)
{
    struct suspect fresh = {image->pid, image->life.serial, time_ns, time_ns + FIRST_LOOK_NS,
                            FIRST_LOOK_NS};

    if (image->suspicions == SUSPICIONS_PER_IMAGE_MAX)
        return;
    image->suspicions++;
    array_for_each (suspect, &world->suspects) {
        if (suspect->image == fresh.image) {
            fresh.since_ns = suspect->since_ns;
            *suspect = fresh;
            return;
        }
    }
    if (world->suspects.count < SUSPECTS_MAX)
        array_push(&world->suspects, fresh);
}

static void map_anonymous(struct world *world, struct image *image, uint32_t tid,
                          const struct mapping *anonymous)
{
    struct moved_parts parts = {0};

    /* Its perf map must be found before the process ends, which may be before a worker wakes. */
    if (!image->has_jit)
        names_follow_jit(world->names, (int32_t)image->pid, image->life.serial);
    image->has_jit = true;
    suspect_of_moving(world, image, anonymous->since_ns);
    array_for_each (old, &image->mappings->live)
        if (may_be_moved(old, anonymous))
            array_push(&parts.list, moved_part(world, image, tid, old, anonymous));
    table_map(&world->table, image->pid, anonymous);
    map_parts(world, image->pid, &parts);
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
    mapping.is_writable = cursor_u32(body) & PROT_WRITE;
    cursor_u32(body); /* flags */
    name = cursor_text(body);
    if (!name || !is_known_task(ids))
        return;
    if (!mapping_name_is_anonymous(name)) {
        struct file_site site = {ids.pid, ids.tid, image ? image->parent_pid : 0, mapping.start,
                                 mapping.end};

        mapping.file = new_mappings_add(&world->new_mappings, &key, name, &site, time_ns);
    } else if (image) {
        map_anonymous(world, image, ids.tid, &mapping);
        return;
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
