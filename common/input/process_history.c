#include "input/process_history_private.h"

#include "symbols/sorted.h"

/* Forks in a row whose maps are still sought. Real chains end at an exec, after a few. */
#define ANCESTORS_MAX 256

static void narrow(struct validity *validity, uint64_t time, uint64_t boundary)
{
    if (boundary <= time)
        validity->from = MAX(validity->from, boundary);
    else
        validity->until = MIN(validity->until, boundary);
}

/* Whether, at TIME, something from SINCE may have been replaced by a record that is lost. */
static bool is_doubtful(const struct process_history *history, uint64_t since, uint64_t time,
                        struct validity *validity)
{
    if (history->loss_first > history->loss_last || since > history->loss_last)
        return false;
    narrow(validity, time, history->loss_first);
    return time >= history->loss_first;
}

static const struct version *find_version(const struct map *map, int32_t key, uint64_t time,
                                          struct validity *validity)
{
    const struct versions *versions = map_get(map, (uint32_t)key);
    size_t past;

    if (!versions)
        return NULL;
    past = sorted_count_up_to(&versions->list, time, time);
    if (past < versions->list.count)
        narrow(validity, time, versions->list.items[past].time);
    if (past == 0)
        return NULL;
    narrow(validity, time, versions->list.items[past - 1].time);
    return &versions->list.items[past - 1];
}

const struct image *process_history_image(const struct process_history *history, int32_t pid,
                                          uint64_t time, struct validity *validity)
{
    const struct version *version = find_version(&history->images, pid, time, validity);

    return version ? version->image : NULL;
}

uint32_t image_number(const struct image *image)
{
    return image->number;
}

const char *process_history_thread_name(const struct process_history *history, int32_t pid,
                                        int32_t tid, uint64_t time, struct validity *validity)
{
    const struct version *version = find_version(&history->names, tid, time, validity);

    if (!version || version->pid != pid || is_doubtful(history, version->time, time, validity))
        return NULL;
    return version->name;
}

struct cgroup_names process_history_cgroup(const struct process_history *history, uint64_t id)
{
    return (struct cgroup_names){map_get(&history->cgroups, id), map_get(&history->pods, id)};
}

static struct layer_match find_layer(const struct address_map *layers, uint64_t address,
                                     uint64_t time, struct validity *validity)
{
    struct layer_match match = address_map_find(layers, address, time);

    if (match.current)
        narrow(validity, time, match.current->time);
    if (match.next)
        narrow(validity, time, match.next->time);
    return match;
}

static struct place place_in(const struct layer *layer, uint64_t address)
{
    return (struct place){layer->code, address - layer->start + layer->offset};
}

struct place process_history_find_kernel(const struct process_history *history, uint64_t address,
                                         uint64_t time, struct validity *validity)
{
    const struct layer *layer =
        find_layer(&history->kernel_extras, address, time, validity).current;

    if (layer && layer->code && !is_doubtful(history, layer->time, time, validity))
        return place_in(layer, address);
    if (address >= history->kernel.start && address < history->kernel.end)
        return place_in(&history->kernel, address);
    return (struct place){history->unknown_kernel, address};
}

static const struct layer *find_map(const struct image *image, uint64_t address, uint64_t time,
                                    struct validity *validity)
{
    const struct layer *layer = find_layer(&image->maps, address, time, validity).current;

    for (int i = 0; !layer && image->parent && i < ANCESTORS_MAX; i++, image = image->parent)
        layer = address_map_find(&image->parent->maps, address, image->fork_time).current;
    return layer;
}

/* A runtime announces its code after it has begun to run, so the first name holds before, too. */
static const struct layer *find_jit_symbol(const struct image *image, uint64_t address,
                                           uint64_t time, struct validity *validity)
{
    struct layer_match match = find_layer(&image->jit_symbols, address, time, validity);

    return match.current ? match.current : match.next;
}

struct place process_history_find_user(const struct process_history *history,
                                       const struct image *image, uint64_t address, uint64_t time,
                                       struct validity *validity)
{
    const struct layer *map = image ? find_map(image, address, time, validity) : NULL, *symbol;

    if (!map || is_doubtful(history, map->time, time, validity))
        return (struct place){history->unknown_user, address};
    if (map->code->kind != CODE_ANONYMOUS)
        return place_in(map, address);
    symbol = find_jit_symbol(image, address, time, validity);
    if (symbol && !is_doubtful(history, symbol->time, time, validity))
        return place_in(symbol, address);
    return place_in(map, address);
}

bool process_history_is_from_this_host(const struct process_history *history)
{
    return history->is_from_this_host;
}

struct words process_history_deferred_chain(const struct process_history *history, int32_t tid,
                                            uint64_t cookie)
{
    const uint64_t *chain = map_get(&history->deferred, deferred_key(tid, cookie));

    return chain ? (struct words){(const uint8_t *)(chain + 1), (size_t)chain[0]}
                 : (struct words){0};
}
