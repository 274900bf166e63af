#include "commands/analysis.h"

#include "base/text.h"
#include "query/inputs.h"
#include "web/routes.h"

#include <sys/stat.h>
#include <unistd.h>

static const struct flag serve_flags[] = {
    {"listen", 0, "ADDRESS:PORT", "where to listen (default: a free port on 127.0.0.1)", flag_text,
     0},
    {0},
};

/* Each request reads the inputs anew, so pipes are copied and bundles unpacked beforehand. */
struct held_inputs {
    ARRAY(int) copies;
    ARRAY(struct bundle) bundles;
    struct string_list paths;
};

static void held_inputs_done(struct held_inputs *held)
{
    array_for_each (fd, &held->copies)
        close_fd(fd);
    array_free(&held->copies);
    array_for_each (bundle, &held->bundles)
        bundle_done(bundle);
    array_free(&held->bundles);
    string_list_done(&held->paths);
}

static int hold_input(struct held_inputs *held, const char *path, struct selection *selection)
{
    _cleanup_close_ int fd = -1;
    int r = input_open(path, &fd);
    struct bundle *bundle;
    char start[4];

    if (r < 0)
        return r;
    if (pread(fd, start, sizeof(start), 0) != sizeof(start) ||
        !bundle_has_magic(start, sizeof(start))) {
        bool has_name = r == 0 && !streq(path, "-");

        array_push(&held->paths, has_name ? xstrdup(path) : xasprintf("/proc/self/fd/%d", fd));
        if (!has_name)
            array_push(&held->copies, take_fd(&fd));
        return 0;
    }
    array_push(&held->bundles, (struct bundle){0});
    bundle = array_last(&held->bundles);
    r = bundle_unpack(fd, bundle);
    if (r < 0)
        return fail_context(r, "cannot read %s", input_name(path));
    array_for_each (data, &bundle->data_paths)
        string_list_add(&held->paths, *data);
    if (access(bundle->symbols_path, F_OK) == 0)
        array_push(&selection->symbol_dirs.list, bundle->symbols_path);
    return 0;
}

static int hold_inputs(struct held_inputs *held, struct selection *selection)
{
    array_for_each (path, &selection->inputs.list) {
        int r = hold_input(held, *path, selection);

        if (r < 0)
            return r;
    }
    selection->inputs.list.count = 0;
    array_for_each (path, &held->paths)
        array_push(&selection->inputs.list, *path);
    return 0;
}

/* A source that cannot be read fails here, not in the browser. The result names the hosts. */
static int probe(const struct selection *selection, struct profile **ret)
{
    _cleanup_(query_freep) struct query *query = NULL;
    struct selection moment = *selection;
    int64_t start_ns, end_ns;
    int r = query_open(selection, &query);

    if (r < 0)
        return r;
    query_window(query, &start_ns, &end_ns);
    moment.quiet = true;
    moment.window = (struct selection_window){
        .is_given = true,
        .bounds = window_ending(instant_at_wall(end_ns), NS_PER_MIN),
        .may_be_empty = true,
    };
    return run_query(&moment, PROFILE_NO_FRAMES, 0, ret);
}

/* The pin is let go at once: an open page must not hold back expiry. */
static void refresh(const void *call)
{
    _cleanup_(store_access_done) struct store_access access = {0};

    /* The query that follows explains what is wrong with the store. */
    (void)command_sync_store(call, &access);
}

static void announce(const struct server *server, bool json)
{
    _cleanup_json_ json_object *object = json_new_object();
    unsigned port = server_port(server);
    char host[256] = "HOST";

    json_set_text(object, "url", server_url(server));
    puts(json ? json_format(object) : server_url(server));
    (void)fflush(stdout);
    (void)gethostname(host, sizeof(host) - 1);
    if (!server_is_on_loopback(server))
        log_warning("the token and the profiles cross the network unencrypted; on a network that "
                    "you do not trust, listen on 127.0.0.1 and forward the port with SSH");
    else if (isatty(STDERR_FILENO))
        fprintf(stderr,
                "Open that in a browser. From another machine, first run there:\n"
                "  ssh -N -L %u:localhost:%u %s\n"
                "Ctrl-C ends the server.\n",
                port, port, host);
}

static int serve(struct analysis *analysis, const struct invocation *call, const char *address)
{
    _cleanup_(held_inputs_done) struct held_inputs held = {0};
    _cleanup_(profile_freep) struct profile *profile = NULL;
    _cleanup_(array_done) struct selection_paths typed = {0};
    _cleanup_free_ char *words = analysis_words(analysis, call);
    _cleanup_free_ char *title = NULL;
    _cleanup_(site_done) struct site site = {
        .selection = &analysis->selection,
        .filter_flags = filter_flags,
        .words = words,
        .refresh = analysis->selection.inputs.list.count ? NULL : refresh,
        .context = call,
    };
    _cleanup_(server_freep) struct server *server = NULL;
    struct selection named = analysis->selection;
    int r;

    array_for_each (path, &analysis->selection.inputs.list)
        array_push(&typed.list, *path);
    named.inputs = typed;
    r = hold_inputs(&held, &analysis->selection);
    if (r >= 0)
        r = probe(&analysis->selection, &profile);
    client_free(take_ptr(&analysis->access.pin));
    if (r < 0)
        return r;
    site.title = title = analysis_title(&named, profile);
    r = server_new(address, site_routes, &site, &server);
    if (r < 0)
        return r;
    announce(server, call->json);
    return server_run(server);
}

static int run_serve(struct invocation *call)
{
    _cleanup_(analysis_done) struct analysis analysis = {0};
    const char *address = NULL;
    const struct flag_group groups[] = {{.flags = serve_flags, .target = &address}, {0}};
    int r = analysis_parse(&analysis, call, groups);

    if (r <= 0)
        return r;
    r = analysis_attach(&analysis, call);
    return r < 0 ? r : serve(&analysis, call, address);
}

const struct command serve_command = {
    .name = "serve",
    .synopsis = "[NAME | -i PATH...] [WINDOW] [FILTER] [--listen ADDRESS:PORT]",
    .summary = "explore all that is recorded, in a browser",
    .details = "Prints a URL with a token, and serves until it is interrupted. WINDOW is what\n"
               "the page selects at first. FILTER limits all that it shows.\n"
               "\n"
               "Examples:\n"
               "  perfctl serve --around 03:12\n"
               "  ssh -t -L 7070:localhost:7070 web-1 perfctl serve --listen 7070\n",
    .takes = COMMAND_TAKES_SESSION,
    .has_json = true,
    .run = run_serve,
};
