/*
 * Knows where BPF programs and the kernel's trampolines lie, and how long they are. The names
 * thread only, apart from bpf_programs_init().
 */
#pragma once

#include "kernel/ring.h"
#include "names/name_request.h"

struct bpf_program {
    uint64_t start;
    uint32_t size;
    uint16_t ksymbol_type;
    char *name;           /* NULL until kallsyms has been read */
    int loads;            /* less unloads; events of different CPUs come in no order */
    uint64_t absent_ns;   /* it names no earlier sample; 0 if its loading was not seen */
    uint64_t seen_ns;     /* it was loaded before this */
    uint64_t unloaded_ns; /* 0 unless it was seen to go */
    bool is_listed;
};

struct bpf_programs {
    ARRAY(struct bpf_program) list;
    ARRAY(struct ring) rings;
    int epoll_fd;
    uint64_t drained_ns; /* events have no time, but unread ones came after this */
    uint64_t checked_ns; /* against kallsyms; 0 if that is due */
    uint64_t check_allowed_ns;
};

/*
 * Notes the BPF programs that are loaded, for names_new(). That takes CAP_SYS_ADMIN, so call it
 * before giving that up, and before starting any thread.
 */
void names_list_bpf_programs(void);

/* Takes over what names_list_bpf_programs() found. */
void bpf_programs_init(struct bpf_programs *programs);
void bpf_programs_done(struct bpf_programs *programs);

/* Readable when there is something for bpf_programs_update(). */
int bpf_programs_fd(const struct bpf_programs *programs);
void bpf_programs_update(struct bpf_programs *programs);

/* Before a round's lookups. Now and then it reads kallsyms, which takes tens of milliseconds. */
void bpf_programs_check(struct bpf_programs *programs);

/* NULL unless exactly one program may have held ADDRESS between those times. */
const struct bpf_program *bpf_programs_find(const struct bpf_programs *programs, uint64_t address,
                                            uint64_t since_ns, uint64_t until_ns);
