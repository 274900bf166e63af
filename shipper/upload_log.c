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

bool ledger_key_is_valid(const char *key)
{
    size_t length = 0;

    while (key[length] > ' ' && key[length] <= '~')
        length++;
    return !key[length] && length > 0 && length <= KEY_MAX;
}

struct entry *ledger_find(const struct ledger *ledger, const char *key)
{
    return map_get(&ledger->entries, hash_of(key));
}

static void tally(struct ledger *ledger, const struct entry *entry, int step)
{
    if (entry && entry->state == ENTRY_WAITING)
        ledger->waiting += (size_t)step;
    else if (entry && entry->state == ENTRY_REFUSED)
        ledger->refused += (size_t)step;
}

static void forget(struct ledger *ledger, const char *key)
{
    _cleanup_free_ struct entry *entry = map_remove(&ledger->entries, hash_of(key));

    tally(ledger, entry, -1);
}

static struct entry *remember(struct ledger *ledger, const char *key, enum entry_state state,
                              int64_t value)
{
    struct entry *entry = ledger_find(ledger, key);

    tally(ledger, entry, -1);
    if (!entry) {
        entry = xcalloc(1, sizeof(*entry) + strlen(key) + 1);
        memcpy(entry->key, key, strlen(key) + 1);
        map_put(&ledger->entries, hash_of(key), entry);
    }
    entry->state = state;
    entry->value = value;
    tally(ledger, entry, 1);
    return entry;
}

static void note_change(struct ledger *ledger, int state, int64_t value, const char *key)
{
    ledger->lines++;
    /* Without a journal, the next sync writes everything anyway. */
    if (ledger->fd >= 0)
        buffer_printf(&ledger->unwritten, "%c %" PRId64 " %s\n", state, value, key);
}

struct entry *ledger_set(struct ledger *ledger, const char *key, enum entry_state state,
                         int64_t value)
{
    struct entry *entry = ledger_find(ledger, key);

    if (!entry || entry->state != state || entry->value != value) {
        entry = remember(ledger, key, state, value);
        note_change(ledger, (int)state, value, key);
    }
    return entry;
}

int64_t ledger_value(const struct ledger *ledger, const char *key)
{
    const struct entry *entry = ledger_find(ledger, key);

    return entry ? entry->value : 0;
}

void ledger_add(struct ledger *ledger, const char *key, uint64_t count)
{
    uint64_t sum = (uint64_t)ledger_value(ledger, key) + count;

    ledger_set(ledger, key, ENTRY_NOTE, (int64_t)MIN(sum, (uint64_t)INT64_MAX));
}

void ledger_drop(struct ledger *ledger, struct entry *entry)
{
    note_change(ledger, DROPPED, 0, entry->key);
    forget(ledger, entry->key);
}

uint64_t ledger_sweep(struct ledger *ledger, const char *prefix)
{
    _cleanup_(array_done) ARRAY(struct entry *) unseen = {0};
    uint64_t unsent = 0;

    map_for_each (slot, &ledger->entries) {
        struct entry *entry = slot->value;

        if (!text_after_prefix(entry->key, prefix))
            continue;
        if (!entry->seen)
            array_push(&unseen, entry);
        entry->seen = false;
    }
    array_for_each (entry, &unseen) {
        unsent += (*entry)->state == ENTRY_WAITING || (*entry)->state == ENTRY_REFUSED;
        ledger_drop(ledger, *entry);
    }
    return unsent;
}

/* A line that a crash has torn or filled with zeros is passed over. */
static void replay_line(struct ledger *ledger, char *line)
{
    char *end = strchr(line, '\n'), *key;
    long long value;

    if (!end || !strchr("wsrnd", line[0]) || line[1] != ' ')
        return;
    *end = '\0';
    value = strtoll(line + 2, &key, 10);
    if (*key++ != ' ' || value < 0 || !ledger_key_is_valid(key))
        return;
    if (line[0] == DROPPED)
        forget(ledger, key);
    else
        remember(ledger, key, (enum entry_state)line[0], value);
}

static int replay(struct ledger *ledger)
{
    _cleanup_close_ int fd = openat(ledger->dir_fd, ledger->name, O_RDONLY | O_CLOEXEC);
    _cleanup_(fclosep) FILE *file = fd < 0 ? NULL : fdopen(fd, "r");
    char line[KEY_MAX + 32];

    if (!file) {
        ledger->is_new = errno == ENOENT;
        return ledger->is_new ? 0 : fail_errno("cannot read %s", ledger->name);
    }
    take_fd(&fd);
    if (!fgets(line, sizeof(line), file) || !streq(line, HEADING))
        return fail(-EPROTO,
                    "%s is damaged, or from a newer version; remove it to send everything again",
                    ledger->name);
    while (fgets(line, sizeof(line), file))
        replay_line(ledger, line);
    return ferror(file) ? fail_errno("cannot read %s", ledger->name) : 0;
}

static int rewrite(struct ledger *ledger)
{
    _cleanup_(output_done) struct output output = {0};
    int r;

    close_fd(&ledger->fd);
    r = output_open(&output, ledger->dir_fd, ledger->name, 0640);
    if (r < 0)
        return r;
    (void)fputs(HEADING, output.stream);
    map_for_each (slot, &ledger->entries) {
        const struct entry *entry = slot->value;

        (void)fprintf(output.stream, "%c %" PRId64 " %s\n", entry->state, entry->value, entry->key);
    }
    r = output_commit(&output);
    if (r < 0)
        return r;
    ledger->lines = ledger->entries.count;
    ledger->fd = openat(ledger->dir_fd, ledger->name, O_WRONLY | O_APPEND | O_CLOEXEC);
    return ledger->fd < 0 ? fail_errno("cannot write %s", ledger->name) : 0;
}

int ledger_sync(struct ledger *ledger)
{
    _cleanup_(buffer_done) struct buffer changes = ledger->unwritten;

    ledger->unwritten = (struct buffer){0};
    if (ledger->fd < 0 || ledger->lines > 2 * ledger->entries.count + SPARE_LINES)
        return rewrite(ledger);
    /* After a failed write or sync, the end of the journal cannot be trusted. */
    if (changes.size &&
        (write_all(ledger->fd, changes.data, changes.size) < 0 || fdatasync(ledger->fd) < 0))
        return rewrite(ledger);
    return 0;
}

int ledger_open(struct ledger *ledger, int dir_fd, const char *name)
{
    int r;

    *ledger = (struct ledger){.dir_fd = dir_fd, .name = xstrdup(name), .fd = -1};
    r = replay(ledger);
    return r < 0 ? r : rewrite(ledger);
}

void ledger_done(struct ledger *ledger)
{
    if (!ledger->name)
        return;
    map_for_each (slot, &ledger->entries)
        free(slot->value);
    map_done(&ledger->entries);
    buffer_done(&ledger->unwritten);
    close_fd(&ledger->fd);
    free(take_ptr(&ledger->name));
}
