/* A session's side of names.h. It never touches a file, so a hung one costs it one bounded wait. */
#include "names/names.h"

#include "names/jit.h"
#include "names/name_request.h"
#include "names/written.h"

#include <string.h>

/* Of kernel addresses, and of pods, that wait to be asked about. */
#define BACKLOG_MAX 16384

struct names_writer {
    struct names *names;
    struct name_request *name_request;
    uint64_t patience_ns; /* until when its answers are worth waiting for; 0 once they are in */
    /* What comes up while the name request is away. */
    struct jit_questions backlog;
    ARRAY(struct kernel_address) kernel_addresses;
    ARRAY(struct pod_question) pods;
    bool is_new_segment;
    struct written written;
};

struct names_writer *names_writer_new(struct names *names)
{
    struct names_writer *writer = xnew(struct names_writer);

    writer->names = names;
    writer->name_request = xnew(struct name_request);
    writer->is_new_segment = true;
    return writer;
}

void names_writer_free(struct names_writer *writer)
{
    if (!writer)
        return;
    names_abandon(writer->names, writer->name_request);
    array_free(&writer->backlog.list);
    array_free(&writer->kernel_addresses);
    array_free(&writer->pods);
    written_clear(&writer->written);
    free(writer);
}

void names_writer_begin_segment(struct names_writer *writer)
{
    written_clear(&writer->written);
    writer->is_new_segment = true;
}

static void ask_for_pods(struct names_writer *writer, const struct names_round *round)
{
    for (size_t i = 0; i < round->cgroup_count; i++) {
        struct pod_question question = {.cgroup_id = round->cgroups[i].id};
        struct cgroup_owner owner;

        if (!strstr(round->cgroups[i].path, "pod") ||
            written_has_pod(&writer->written, question.cgroup_id))
            continue;
        cgroup_owner_parse(round->cgroups[i].path, &owner);
        memcpy(question.uid, owner.pod_uid, sizeof(question.uid));
        if (question.uid[0])
            array_push(&writer->pods, question);
    }
}

static void gather_questions(struct names_writer *writer, const struct names_round *round)
{
    for (size_t i = 0; i < round->jit_address_count; i++)
        array_push(&writer->backlog.list, round->jit_addresses[i]);
    for (size_t i = 0; i < round->kernel_address_count; i++)
        array_push(&writer->kernel_addresses, round->kernel_addresses[i]);
    ask_for_pods(writer, round);
}

static void bound_questions(struct names_writer *writer)
{
    writer->backlog.list.count = MIN(writer->backlog.list.count, JIT_UNANSWERED_MAX);
    writer->kernel_addresses.count = MIN(writer->kernel_addresses.count, BACKLOG_MAX);
    writer->pods.count = MIN(writer->pods.count, BACKLOG_MAX);
}

/* False if there is nothing to ask. */
static bool prepare_name_request(struct names_writer *writer, const struct names_round *round)
{
    struct name_request *name_request = writer->name_request;

    name_request->start_ns = round->start_ns;
    name_request->wants_kernel_saved = writer->is_new_segment;
    writer->is_new_segment = false;
    name_request->kernel_addresses.count = name_request->pods.count = 0;
    array_for_each (address, &writer->kernel_addresses)
        array_push(&name_request->kernel_addresses, *address);
    array_for_each (question, &writer->pods)
        array_push(&name_request->pods, *question);
    array_for_each (question, &writer->backlog.list)
        array_push(&name_request->jit.list, *question);
    array_free(&writer->backlog.list);
    array_free(&writer->kernel_addresses);
    array_free(&writer->pods);
    return name_request->wants_kernel_saved || name_request->kernel_addresses.count ||
           name_request->jit.list.count || name_request->pods.count;
}

/* False if the name request is still away. */
static bool write_answers(struct names_writer *writer, const struct names_round *round,
                          struct buffer *records)
{
    if (!names_await(writer->names, writer->name_request,
                     MIN(writer->patience_ns, round->deadline_ns)))
        return false;
    array_for_each (fact, &writer->name_request->answers.list)
        written_append(&writer->written, fact, round, records);
    facts_clear(&writer->name_request->answers);
    writer->patience_ns = 0;
    return true;
}

void names_writer_round(struct names_writer *writer, const struct names_round *round,
                        struct buffer *records)
{
    gather_questions(writer, round);
    /* First those that came too late for their own round. */
    if (!write_answers(writer, round, records)) {
        bound_questions(writer);
        return;
    }
    if (!prepare_name_request(writer, round))
        return;
    names_submit(writer->names, writer->name_request);
    writer->patience_ns = monotonic_ns() + NAMES_WAIT_NS;
    write_answers(writer, round, records);
}

bool names_writer_expects_answers(const struct names_writer *writer)
{
    return monotonic_ns() < writer->patience_ns;
}
