/* After the heading, each line is "STATE VALUE KEY". The last line for a key counts. */
#include "upload_log.h"

#include "base/error.h"
#include "base/output.h"
#include "base/text.h"

#include <inttypes.h>
#include <unistd.h>
#include <xxhash.h>

#define HEADING "perfcomp-ship progress 1\n"
#define DROPPED 'd'
#define KEY_MAX 511
#define SPARE_LINES 1024

static uint64_t hash_of(const char *key)
{
    return XXH3_64bits(key, strlen(key));
}

bool upload_log_key_is_valid(const char *key)
{
    size_t length = 0;

    while (key[length] > ' ' && key[length] <= '~')
        length++;
    return !key[length] && length > 0 && length <= KEY_MAX;
}

struct entry *upload_log_find(const struct upload_log *upload_log, const char *key)
{
    return map_get(&upload_log->entries, hash_of(key));
}

static void count_state(struct upload_log *upload_log, const struct entry *entry, int step)
{
    if (entry && entry->state == ENTRY_WAITING)
        upload_log->waiting += (size_t)step;
    else if (entry && entry->state == ENTRY_REFUSED)
        upload_log->refused += (size_t)step;
}

static void forget(struct upload_log *upload_log, const char *key)
{
    _cleanup_free_ struct entry *entry = map_remove(&upload_log->entries, hash_of(key));

    count_state(upload_log, entry, -1);
}

static struct entry *remember(struct upload_log *upload_log, const char *key,
                              enum entry_state state, int64_t value)
{
    struct entry *entry = upload_log_find(upload_log, key);

    count_state(upload_log, entry, -1);
    if (!entry) {
        entry = xcalloc(1, sizeof(*entry) + strlen(key) + 1);
        memcpy(entry->key, key, strlen(key) + 1);
        map_put(&upload_log->entries, hash_of(key), entry);
    }
    entry->state = state;
    entry->value = value;
    count_state(upload_log, entry, 1);
    return entry;
}

static void note_change(struct upload_log *upload_log, int state, int64_t value, const char *key)
{
    upload_log->lines++;
    /* Without a journal, the next sync writes everything anyway. */
    if (upload_log->fd >= 0)
        buffer_printf(&upload_log->unwritten, "%c %" PRId64 " %s\n", state, value, key);
}

struct entry *upload_log_set(struct upload_log *upload_log, const char *key, enum entry_state state,
                             int64_t value)
{
    struct entry *entry = upload_log_find(upload_log, key);

    if (!entry || entry->state != state || entry->value != value) {
        entry = remember(upload_log, key, state, value);
        note_change(upload_log, (int)state, value, key);
    }
    return entry;
}

int64_t upload_log_value(const struct upload_log *upload_log, const char *key)
{
    const struct entry *entry = upload_log_find(upload_log, key);

    return entry ? entry->value : 0;
}

void upload_log_add(struct upload_log *upload_log, const char *key, uint64_t count)
{
    uint64_t sum = (uint64_t)upload_log_value(upload_log, key) + count;

    upload_log_set(upload_log, key, ENTRY_NOTE, (int64_t)MIN(sum, (uint64_t)INT64_MAX));
}

void upload_log_drop(struct upload_log *upload_log, struct entry *entry)
{
    note_change(upload_log, DROPPED, 0, entry->key);
    forget(upload_log, entry->key);
}

uint64_t upload_log_sweep(struct upload_log *upload_log, const char *prefix)
{
    _cleanup_(array_done) ARRAY(struct entry *) unseen = {0};
    uint64_t unsent = 0;

    map_for_each (slot, &upload_log->entries) {
        struct entry *entry = slot->value;

        if (!text_after_prefix(entry->key, prefix))
            continue;
        if (!entry->seen)
            array_push(&unseen, entry);
        entry->seen = false;
    }
    array_for_each (entry, &unseen) {
        unsent += (*entry)->state == ENTRY_WAITING || (*entry)->state == ENTRY_REFUSED;
        upload_log_drop(upload_log, *entry);
    }
    return unsent;
}

/* A line that a crash has torn or filled with zeros is passed over. */
static void replay_line(struct upload_log *upload_log, char *line)
{
    char *end = strchr(line, '\n'), *key;
    long long value;

    if (!end || !strchr("wsrnd", line[0]) || line[1] != ' ')
        return;
    *end = '\0';
    value = strtoll(line + 2, &key, 10);
    if (*key++ != ' ' || value < 0 || !upload_log_key_is_valid(key))
        return;
    if (line[0] == DROPPED)
        forget(upload_log, key);
    else
        remember(upload_log, key, (enum entry_state)line[0], value);
}

static int replay(struct upload_log *upload_log)
{
    _cleanup_close_ int fd = openat(upload_log->dir_fd, upload_log->name, O_RDONLY | O_CLOEXEC);
    _cleanup_(fclosep) FILE *file = fd < 0 ? NULL : fdopen(fd, "r");
    char line[KEY_MAX + 32];

    if (!file) {
        upload_log->is_new = errno == ENOENT;
        return upload_log->is_new ? 0 : fail_errno("cannot read %s", upload_log->name);
    }
    take_fd(&fd);
    if (!fgets(line, sizeof(line), file) || !streq(line, HEADING))
        return fail(-EPROTO,
                    "%s is damaged, or from a newer version; remove it to send everything again",
                    upload_log->name);
    while (fgets(line, sizeof(line), file))
        replay_line(upload_log, line);
    return ferror(file) ? fail_errno("cannot read %s", upload_log->name) : 0;
}

static int rewrite(struct upload_log *upload_log)
{
    _cleanup_(output_done) struct output output = {0};
    int r;

    close_fd(&upload_log->fd);
    r = output_open(&output, upload_log->dir_fd, upload_log->name, 0640);
    if (r < 0)
        return r;
    (void)fputs(HEADING, output.stream);
    map_for_each (slot, &upload_log->entries) {
        const struct entry *entry = slot->value;

        (void)fprintf(output.stream, "%c %" PRId64 " %s\n", entry->state, entry->value, entry->key);
    }
    r = output_commit(&output);
    if (r < 0)
        return r;
    upload_log->lines = upload_log->entries.count;
    upload_log->fd = openat(upload_log->dir_fd, upload_log->name, O_WRONLY | O_APPEND | O_CLOEXEC);
    return upload_log->fd < 0 ? fail_errno("cannot write %s", upload_log->name) : 0;
}

int upload_log_sync(struct upload_log *upload_log)
{
    _cleanup_(buffer_done) struct buffer changes = upload_log->unwritten;

    upload_log->unwritten = (struct buffer){0};
    if (upload_log->fd < 0 || upload_log->lines > 2 * upload_log->entries.count + SPARE_LINES)
        return rewrite(upload_log);
    /* After a failed write or sync, the end of the journal cannot be trusted. */
    if (changes.size && (write_all(upload_log->fd, changes.data, changes.size) < 0 ||
                         fdatasync(upload_log->fd) < 0))
        return rewrite(upload_log);
    return 0;
}

int upload_log_open(struct upload_log *upload_log, int dir_fd, const char *name)
{
    int r;

    *upload_log = (struct upload_log){.dir_fd = dir_fd, .name = xstrdup(name), .fd = -1};
    r = replay(upload_log);
    return r < 0 ? r : rewrite(upload_log);
}

void upload_log_done(struct upload_log *upload_log)
{
    if (!upload_log->name)
        return;
    map_for_each (slot, &upload_log->entries)
        free(slot->value);
    map_done(&upload_log->entries);
    buffer_done(&upload_log->unwritten);
    close_fd(&upload_log->fd);
    free(take_ptr(&upload_log->name));
}
