/* One pprof message, built row by row with only the tables that its rows need. One thread. */
#pragma once

#include "export/pprof.h"

struct pprof_message;

/* The profile and the options must outlive the message. */
struct pprof_message *pprof_message_new(const struct profile *profile,
                                        const struct pprof_options *options, int64_t time_ns);
void pprof_message_free(struct pprof_message *message);
DEFINE_CLEANUP(struct pprof_message *, pprof_message_free)

/* Before any row: viewers take the first mapping for the main program. */
void pprof_message_set_program(struct pprof_message *message, uint32_t binary);

void pprof_message_add_row(struct pprof_message *message, const struct profile_row *row);

/* Appends the encoded message, not compressed. */
void pprof_message_pack(struct pprof_message *message, struct buffer *out);
