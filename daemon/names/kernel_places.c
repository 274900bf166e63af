#include "names/kernel_places.h"

#include "base/clock.h"
#include "base/thread.h"
#include "symbols/sorted.h"

#include <string.h>
#include <xxhash.h>

/* No processor has such addresses, so they meet nothing in the reader's kallsyms or kcore. */
#define PLACES_START 0xa000000000000000ULL
#define PLACES_MASK ((1ULL << 62) - 64 * KiB)

#define TRUST_NS (30 * NS_PER_SEC)
#define QUESTIONS_MAX 256
#define VACANT_PAGES_MAX 16384
#define PAGE_BYTES 4096

static void layout_done(struct kernel_layout *layout)
{
    array_free(&layout->programs);
    array_free(&layout->modules);
}

void kernel_places_init(struct kernel_places *places, int doorbell)
{
    *places = (struct kernel_places){.lock = PTHREAD_MUTEX_INITIALIZER, .doorbell = doorbell};
}

void kernel_places_done(struct kernel_places *places)
{
    layout_done(&places->layout);
    array_free(&places->questions.addresses);
    map_done(&places->vacant_pages);
}

uint64_t kernel_place_of(const char *name, uint64_t size)
{
    return PLACES_START + (XXH3_64bits_withSeed(name, strlen(name), size) & PLACES_MASK);
}

uint64_t kernel_places_expiry(uint64_t checked_ns)
{
    return checked_ns + TRUST_NS;
}

struct kernel_questions kernel_places_take_questions(struct kernel_places *places)
{
    SCOPED_LOCK(&places->lock);
    struct kernel_questions questions = places->questions;

    places->questions = (struct kernel_questions){0};
    return questions;
}

static bool holds(const struct kernel_place *place, uint64_t address)
{
    return address - place->start < place->size;
}

/* Of the programs that have had the address, the first to go after TIME_NS. */
static const struct kernel_place *find_program(const struct kernel_layout *layout, uint64_t address,
                                               uint64_t time_ns)
{
    const struct kernel_place *found = NULL;

    array_for_each (program, &layout->programs)
        if (holds(program, address) && time_ns < program->until_ns &&
            (!found || program->until_ns < found->until_ns))
            found = program;
    return found;
}

static const struct kernel_place *find_module(const struct kernel_layout *layout, uint64_t address)
{
    size_t after = sorted_count_up_to(&layout->modules, start, address);
    const struct kernel_place *module = after ? &layout->modules.items[after - 1] : NULL;

    return module && holds(module, address) ? module : NULL;
}

void kernel_places_publish(struct kernel_places *places, struct kernel_layout *layout,
                           const struct kernel_questions *questions)
{
    SCOPED_LOCK(&places->lock);

    layout_done(&places->layout);
    places->layout = *layout;
    *layout = (struct kernel_layout){0};
    places->generation++;
    if (!questions)
        return;
    if (places->vacant_pages.count >= VACANT_PAGES_MAX)
        map_done(&places->vacant_pages);
    array_for_each (address, &questions->addresses)
        if (!find_program(&places->layout, *address, 0) && !find_module(&places->layout, *address))
            map_add_key(&places->vacant_pages, *address / PAGE_BYTES);
}

static struct kernel_place find(const struct kernel_places *places, uint64_t address,
                                uint64_t time_ns)
{
    const struct kernel_layout *layout = &places->layout;
    const struct kernel_place *place = find_program(layout, address, time_ns);
    struct kernel_place alone = {address, 1, UNKNOWN_KERNEL_FRAME, layout->checked_ns};

    if (place)
        return *place;
    place = find_module(layout, address);
    if (place && place->until_ns > layout->checked_ns)
        return *place;
    /* The size of a module that is yet to be read takes in its data, and may cover other code. */
    if (place)
        alone.stored_start = place->stored_start + (address - place->start);
    else if (map_get(&places->vacant_pages, address / PAGE_BYTES))
        alone.until_ns = kernel_places_expiry(layout->checked_ns);
    return alone;
}

static void ask(struct kernel_places *places, uint64_t address)
{
    array_for_each (asked, &places->questions.addresses)
        if (*asked == address)
            return;
    if (places->questions.addresses.count == QUESTIONS_MAX)
        return;
    array_push(&places->questions.addresses, address);
    if (places->questions.addresses.count == 1)
        doorbell_ring(places->doorbell);
}

static struct kernel_place look_up(struct kernel_places *places, uint64_t address, uint64_t time_ns)
{
    SCOPED_LOCK(&places->lock);
    struct kernel_place place = find(places, address, time_ns);

    if (time_ns >= place.until_ns)
        ask(places, address);
    return place;
}

uint64_t kernel_places_rebase(struct kernel_places *places, struct kernel_place_cache *cache,
                              uint64_t address, uint64_t time_ns, bool *is_premature)
{
    uint64_t generation = places->generation;
    struct kernel_place place;

    if (cache->generation != generation) {
        cache->generation = generation;
        cache->added = 0;
    }
    for (size_t i = 0; i < MIN(cache->added, ARRAY_SIZE(cache->slots)); i++)
        if (holds(&cache->slots[i], address) && time_ns < cache->slots[i].until_ns)
            return cache->slots[i].stored_start + (address - cache->slots[i].start);
    place = look_up(places, address, time_ns);
    if (time_ns < place.until_ns)
        cache->slots[cache->added++ % ARRAY_SIZE(cache->slots)] = place;
    else
        *is_premature = true;
    return place.stored_start + (address - place.start);
}
