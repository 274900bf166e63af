#include "names/jit.h"

#include "base/log.h"

#include <inttypes.h>
#include <string.h>

#define LINES_MAX (2 * JIT_MAP_LINES_MAX) /* of all maps together */

/* While none of the processes has been sampled for this long, polling slows to this too. */
#define QUIET_NS (30 * NS_PER_SEC)

/* How long an address waits for its line, and a process that is not sampled stays followed. */
#define PATIENCE_NS (10 * NS_PER_MIN)

/* The map of a process that has ended is kept for the rounds that are still being written. */
#define AFTERLIFE_NS (2 * NS_PER_MIN)

#define NAME_BYTES_MAX (4 * MiB) /* of one round */
#define LOG_INTERVAL_NS NS_PER_HOUR

void jit_done(struct jit *jit)
{
    array_for_each (process, &jit->processes)
        jit_process_free(*process);
    array_free(&jit->processes);
}

static void forget(struct jit *jit, size_t index)
{
    jit_process_free(jit->processes.items[index]);
    jit->processes.items[index] = jit->processes.items[--jit->processes.count];
}

static bool is_worth_less(const struct jit_process *a, const struct jit_process *b)
{
    return !a->map != !b->map ? !a->map : a->sampled_ns < b->sampled_ns;
}

static void make_room(struct jit *jit)
{
    size_t least = 0;

    for (size_t i = 1; i < jit->processes.count; i++)
        if (is_worth_less(jit->processes.items[i], jit->processes.items[least]))
            least = i;
    forget(jit, least);
}

static size_t line_count(const struct jit_process *process)
{
    return process->map ? process->map->lines.count : 0;
}

/* The largest map gives way, so that one process cannot crowd out the rest. */
static void keep_within_memory(struct jit *jit)
{
    for (;;) {
        struct jit_process *largest = NULL;
        size_t total = 0;

        array_for_each (process, &jit->processes) {
            total += line_count(*process);
            if (!largest || line_count(*process) > line_count(largest))
                largest = *process;
        }
        if (total <= LINES_MAX)
            return;
        jit_map_trim(largest->map, line_count(largest) / 4 * 3, &jit->stats);
    }
}

static void log_faults(struct jit *jit, int32_t pid)
{
    const struct names_stats *stats = &jit->stats;
    uint64_t faults = stats->jit_lines_broken + stats->jit_maps_refused;

    if (faults == jit->logged_faults)
        return;
    jit->logged_faults = faults;
    if (jit->logged_ns && monotonic_ns() - jit->logged_ns < LOG_INTERVAL_NS)
        return;
    jit->logged_ns = monotonic_ns();
    log_notice("the perf map of process %d is faulty; so far, broken lines skipped: %" PRIu64
               ", maps refused as too large or not a plain file of the process's user: %" PRIu64,
               pid, stats->jit_lines_broken, stats->jit_maps_refused);
}

static void poll_process(struct jit *jit, struct jit_process *process)
{
    size_t before = line_count(process);

    jit_process_poll(process, &jit->stats);
    log_faults(jit, process->pid);
    if (line_count(process) > before)
        keep_within_memory(jit);
}

struct jit_process *jit_follow(struct jit *jit, int32_t pid, uint64_t image, uint64_t time_ns)
{
    struct jit_process *process;
    bool is_outdated = false;
    uint64_t rested_ns = 0; /* an exec does not earn the same map another reading */

    array_for_each (item, &jit->processes) {
        process = *item;
        if (process->pid != pid)
            continue;
        if (process->image == image) {
            process->sampled_ns = MAX(process->sampled_ns, time_ns);
            if (!process->map && time_ns >= jit_process_verdict(process).until_ns)
                poll_process(jit, process);
            return process;
        }
        if (process->image < image)
            jit_process_end(process);
        rested_ns = MAX(rested_ns, process->rested_ns);
        is_outdated |= process->image > image;
    }
    process = is_outdated ? NULL : jit_process_new(pid, image, time_ns);
    if (!process)
        return NULL;
    if (jit->processes.count == JIT_PROCESSES_MAX)
        make_room(jit);
    process->first_sampled_ns = process->sampled_ns = time_ns;
    process->rested_ns = rested_ns;
    array_push(&jit->processes, process);
    poll_process(jit, process);
    return process;
}

uint64_t jit_due_ns(const struct jit *jit)
{
    array_for_each (process, &jit->processes)
        if (!(*process)->ended_ns && (*process)->sampled_ns + QUIET_NS > jit->polled_ns)
            return jit->polled_ns + JIT_POLL_INTERVAL_NS;
    return jit->processes.count ? jit->polled_ns + QUIET_NS : UINT64_MAX;
}

static bool has_expired(const struct jit_process *process, uint64_t now_ns)
{
    if (process->ended_ns)
        return !process->map || process->ended_ns + AFTERLIFE_NS < now_ns;
    return process->sampled_ns + PATIENCE_NS < now_ns;
}

void jit_tick(struct jit *jit)
{
    uint64_t now_ns = monotonic_ns();

    if (now_ns < jit_due_ns(jit))
        return;
    jit->polled_ns = now_ns;
    for (size_t i = jit->processes.count; i-- > 0;) {
        poll_process(jit, jit->processes.items[i]);
        if (has_expired(jit->processes.items[i], now_ns))
            forget(jit, i);
    }
}

size_t jit_watch_exits(const struct jit *jit, struct pollfd watched[static JIT_PROCESSES_MAX])
{
    for (size_t i = 0; i < jit->processes.count; i++)
        watched[i] = (struct pollfd){.fd = jit->processes.items[i]->exit_fd, .events = POLLIN};
    return jit->processes.count;
}

void jit_notice_exits(struct jit *jit, const struct pollfd *watched)
{
    for (size_t i = 0; i < jit->processes.count; i++)
        if (watched[i].revents)
            poll_process(jit, jit->processes.items[i]);
}

static int compare_questions(const void *left, const void *right)
{
    const struct jit_address *a = left, *b = right;

    if (a->pid != b->pid)
        return COMPARE(a->pid, b->pid);
    if (a->image != b->image)
        return COMPARE(a->image, b->image);
    if (a->address != b->address)
        return COMPARE(a->address, b->address);
    return COMPARE(a->bias, b->bias) ?: COMPARE(b->time_ns, a->time_ns);
}

static int compare_newest_first(const void *a, const void *b)
{
    return COMPARE(((const struct jit_address *)b)->time_ns,
                   ((const struct jit_address *)a)->time_ns);
}

/* A line, and how the samples that it names were moved. */
struct used_line {
    struct jit_line line;
    uint64_t bias;
    uint64_t asked_ns;
    bool is_doubtful;
};

static int compare_in_file_order(const void *left, const void *right)
{
    const struct used_line *a = left, *b = right;

    return COMPARE(a->line.offset, b->line.offset) ?: COMPARE(a->bias, b->bias);
}

static int compare_uses(const void *left, const void *right)
{
    const struct used_line *a = left, *b = right;

    return compare_in_file_order(a, b) ?: COMPARE(a->asked_ns, b->asked_ns);
}

/* The questions about one program image, and the span of their times. */
struct question_group {
    const struct jit_address *begin, *end;
    uint64_t first_ns, last_ns;
};

static struct question_group group_at(const struct jit_address *begin,
                                      const struct jit_address *limit)
{
    struct question_group group = {.begin = begin, .end = begin, .first_ns = UINT64_MAX};

    for (; group.end < limit && group.end->pid == begin->pid && group.end->image == begin->image;
         group.end++) {
        group.first_ns = MIN(group.first_ns, group.end->time_ns);
        group.last_ns = MAX(group.last_ns, group.end->time_ns);
    }
    return group;
}

/* A reader finds the image by pid and time, so the time is one at which this image had the pid. */
static void add_answer(const struct jit_process *process, const struct used_line *used,
                       const struct question_group *group, struct facts *answers)
{
    const struct jit_line *line = &used->line;
    struct fact fact = {.kind = FACT_JIT_SYMBOL,
                        .start = line->start + used->bias,
                        .size = line->size,
                        .name = jit_map_name(process->map, line),
                        .pid = process->pid,
                        .image = process->image,
                        .since_ns = CLAMP(line->seen_ns, group->first_ns, group->last_ns + 1),
                        .asked_ns = used->asked_ns,
                        .image_first_ns = process->first_sampled_ns,
                        .image_last_ns = group->last_ns};

    if (!fact.name)
        return;
    /* Nobody knows when between two polls the code was replaced, so neither name holds then. */
    if (used->is_doubtful) {
        struct fact doubt = fact;

        doubt.name = xstrdup("");
        doubt.since_ns = CLAMP(line->unseen_ns, group->first_ns, fact.since_ns);
        array_push(&answers->list, doubt);
    }
    answers->jit_name_bytes += strlen(fact.name);
    array_push(&answers->list, fact);
}

/* The last of the questions about the same place as QUESTION, which is the oldest. */
static const struct jit_address *oldest_like(const struct jit_address *question,
                                             const struct jit_address *end)
{
    while (question + 1 < end && question[1].address == question->address &&
           question[1].bias == question->bias)
        question++;
    return question;
}

static void answer_group(struct jit_process *process, const struct question_group *group,
                         struct jit_questions *unanswered, struct facts *answers)
{
    _cleanup_(array_done) ARRAY(struct used_line) lines = {0};
    struct jit_turns turns = {0};
    uint64_t now_ns = monotonic_ns();

    for (const struct jit_address *newest = group->begin, *oldest; newest < group->end;
         newest = oldest + 1) {
        oldest = oldest_like(newest, group->end);
        if (process->map)
            jit_map_trace(process->map, newest->address, oldest->time_ns, newest->time_ns, &turns);
        array_for_each (turn, &turns.list)
            array_push(&lines, (struct used_line){turn->line, newest->bias, oldest->time_ns,
                                                  turn->is_doubtful});
        if (!turns.list.count && !process->ended_ns && newest->time_ns + PATIENCE_NS > now_ns)
            array_push(&unanswered->list, *newest);
    }
    array_free(&turns.list);
    array_sort(&lines, compare_uses);
    for (size_t first = 0, next = 0; first < lines.count; first = next) {
        struct used_line *used = &lines.items[first];

        for (; next < lines.count && compare_in_file_order(used, &lines.items[next]) == 0; next++)
            used->is_doubtful |= lines.items[next].is_doubtful;
        if (answers->jit_name_bytes < NAME_BYTES_MAX)
            add_answer(process, used, group, answers);
    }
}

void jit_answer(struct jit *jit, struct jit_questions *questions, struct facts *answers)
{
    struct jit_questions unanswered = {0};

    array_sort(&questions->list, compare_questions);
    for (size_t done = 0; done < questions->list.count;) {
        struct question_group group =
            group_at(questions->list.items + done, questions->list.items + questions->list.count);
        struct jit_process *process =
            jit_follow(jit, group.begin->pid, group.begin->image, group.last_ns);

        if (process) {
            process->first_sampled_ns = MIN(process->first_sampled_ns, group.first_ns);
            poll_process(jit, process);
            answer_group(process, &group, &unanswered, answers);
        }
        done += (size_t)(group.end - group.begin);
    }
    if (unanswered.list.count > JIT_UNANSWERED_MAX) {
        array_sort(&unanswered.list, compare_newest_first);
        unanswered.list.count = JIT_UNANSWERED_MAX;
    }
    array_free(&questions->list);
    *questions = unanswered;
}
