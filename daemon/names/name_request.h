/*
 * What a writer asks the names thread, and the answers. An name request belongs to the names thread
 * from names_submit() until names_await() says that it is done, and otherwise to its writer.
 */
#pragma once

#include "base/array.h"
#include "names/names.h"
#include "symbols/cgroup.h"

enum fact_kind {
    FACT_UNKNOWN, /* kernel code at `start` that nothing names */
    FACT_MODULE,
    FACT_KERNEL_SYMBOL,
    FACT_JIT_SYMBOL,
    FACT_POD, /* `start` is the cgroup's id */
};

struct fact {
    enum fact_kind kind;
    uint64_t start; /* as stored */
    uint32_t size;
    char *name;

    struct build_id module_id;
    uint16_t ksymbol_type;

    int32_t pid;
    uint64_t image;
    uint64_t since_ns;
    uint64_t asked_ns;                      /* the oldest sample that it names */
    uint64_t image_first_ns, image_last_ns; /* times at which the image had the pid */
};

/* Of two that overlap, the later one is the newer. */
struct facts {
    ARRAY(struct fact) list;
    size_t jit_name_bytes;
};

static inline void facts_clear(struct facts *facts)
{
    array_for_each (fact, &facts->list)
        free(fact->name);
    array_free(&facts->list);
    facts->jit_name_bytes = 0;
}

struct pod_question {
    uint64_t cgroup_id;
    char uid[sizeof(((struct cgroup_owner *)NULL)->pod_uid)];
};

struct jit_questions {
    ARRAY(struct jit_address) list;
};

struct name_request {
    uint64_t start_ns; /* of the round */
    bool wants_kernel_saved;
    ARRAY(struct kernel_address) kernel_addresses;
    ARRAY(struct pod_question) pods;
    struct jit_questions jit; /* those that may yet be answered stay, for the next round */
    struct facts answers;

    /* Under the names' lock. */
    struct name_request *next;
    bool is_open, is_abandoned;
};

void names_submit(struct names *names, struct name_request *name_request);

/* Whether the name request is back with its writer by the deadline. */
bool names_await(struct names *names, struct name_request *name_request, uint64_t deadline_ns);

/* Frees it, now or once the names thread is done with it. */
void names_abandon(struct names *names, struct name_request *name_request);
