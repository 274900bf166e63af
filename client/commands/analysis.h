/* What the commands that answer questions share: reading SOURCE, and saying what it covers. */
#pragma once

#include "base/output.h"
#include "commands/command.h"
#include "commands/selection_flags.h"
#include "export/paths.h"
#include "query/query.h"
#include "views/listing.h"
#include "views/summary.h"

/* What a command is asked about, and the store that has it. All zeros is empty. */
struct analysis {
    struct selection selection;
    struct window_options window;
    struct store_access access;
};

void analysis_done(struct analysis *analysis);

/* Reads the command line: OWN's groups (at most two), then SOURCE. Returns as command_parse(). */
int analysis_parse(struct analysis *analysis, struct invocation *call,
                   const struct flag_group *own);

/* Finds the store, has a running daemon put its latest samples there, and settles the window. May
 * be repeated. */
int analysis_attach(struct analysis *analysis, const struct invocation *call);

/* Picks the step of the time buckets for a window of this length. */
typedef uint64_t step_chooser(uint64_t length_ns);

/*
 * CHOOSE_STEP, unless it is NULL, gives the step if the request has none; the request's own is then
 * the user's --step, and is checked. Returns as query_run().
 */
int analysis_run(const struct selection *selection, struct query_request request,
                 step_chooser *choose_step, struct profile **ret);

/* Fails with the reason why nothing matched, for QUERY_NO_MATCH. */
int analysis_fail_no_match(const struct filter *filter, const struct profile *profile);

/* As analysis_run(), but it is a failure if nothing matches. */
int analysis_query(const struct selection *selection, struct query_request request,
                   step_chooser *choose_step, struct profile **ret);

/* "default on web-1, --unit a.service", printable. The caller frees it. */
char *analysis_title(const struct selection *selection, const struct profile *profile);

/* The words that select the same data again, less the window, each after a space. Likewise. */
char *analysis_words(const struct analysis *analysis, const struct invocation *call);

/* Adds the title and what the profile covers. */
void analysis_summarise(struct summary *summary, const struct selection *selection,
                        const struct profile *profile);

/* For a struct listing, which listing_set_defaults() completes. */
extern const struct flag listing_flags[];
flag_setter flag_group_key; /* const struct group_key * */

#define LISTING_DEFAULT_LIMIT 30

#define KEYS_HELP                                                                       \
    "KEY is function, binary, line, comm (the process's name), pid, thread,\n"          \
    "thread-name, cpu, unit, container, pod, cgroup, host, wait, waker or waker-pid.\n" \
    "The last three imply --waits.\n\n" KINDS_HELP

/* For an enum path_root: the --by of the commands that write whole stacks. */
extern const struct flag root_flags[];

/* These tell the selection what is needed. */
void selection_prepare_key(struct selection *selection, const struct group_key *key);
void selection_prepare_root(struct selection *selection, enum path_root root);

/* Fills in what was not typed, and tells the selection what the key needs. */
void listing_set_defaults(struct listing *listing, size_t default_limit,
                          struct selection *selection);

/* Opens PATH. If WHAT ("a web page") is not NULL, a terminal is spared the result. */
int result_open(struct output *output, const char *path, const char *what);

/* Commits it, and prints the summary, with the file's name, where it does not mix with the data. */
int result_commit(struct output *output, const char *path, struct summary *summary);

/* The same for --json, which result_check_json() refuses if PATH is standard output. */
int result_commit_json(struct output *output, const struct profile *profile);
int result_check_json(const char *path, bool json);

/* A PATH that promises another format than HTML is -EUSAGE. */
int result_check_page_path(const char *path);
