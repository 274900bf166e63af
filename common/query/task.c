#include "query/task.h"

#include "base/text.h"

static const char *name_of(const struct process_history *history, struct pool *pool, int32_t pid,
                           int32_t tid, uint64_t time, struct validity *validity)
{
    const char *name = process_history_thread_name(history, pid, tid, time, validity);
    char number[16];

    if (name)
        return name;
    return pool_text(pool, tid == 0 ? "swapper" : text_format(number, sizeof(number), ":%d", tid));
}

struct task task_of(const struct process_history *history, struct pool *pool,
                    const struct parsed_sample *sample, uint64_t time)
{
    struct task task = {.cgroup = process_history_cgroup(history, sample->cgroup),
                        .validity = VALIDITY_ALWAYS};

    task.image = process_history_image(history, sample->pid, time, &task.validity);
    task.process = name_of(history, pool, sample->pid, sample->pid, time, &task.validity);
    task.thread = name_of(history, pool, sample->pid, sample->tid, time, &task.validity);
    return task;
}

bool task_is_wanted(const struct task *task, const struct parsed_sample *sample,
                    const struct filter *filter)
{
    return filter_allows_task(filter, sample->pid, sample->tid, task->process) &&
           filter_allows_cgroup(filter, task->cgroup.path ? task->cgroup.path : "",
                                task->cgroup.pod ? task->cgroup.pod : "");
}
