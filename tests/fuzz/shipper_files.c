/* Any bytes as each of the files that the shipper reads: its progress, its keys and its status. */
#include "aws_keys.h"
#include "base/file.h"
#include "base/text.h"
#include "ipc/shipping.h"
#include "otlp.h"
#include "pyroscope.h"
#include "s3.h"

#include <ctype.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const char *const names[] = {"progress",          "s3.json",
                                    "aws-access-key-id", "aws-secret-access-key",
                                    "aws-session-token", "otlp-headers"};
/* In memory, because the upload log syncs. It stands for the store, the state and the credentials.
 */
static char folder[] = "/dev/shm/perfcomp-fuzz-XXXXXX";
static int folder_fd = -1;

/* A scan sends nothing while nothing can expire, so the servers need no address. */
static const struct ship_options options = {
    .s3 = {.endpoint = "", .region = "", .bucket = "", .prefix = ""},
    .pyroscope = {.url = "", .max_age_ns = INT64_MAX},
    .otlp = {.url = ""}};

static void remove_folder(void)
{
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        (void)unlinkat(folder_fd, names[i], 0);
    (void)rmdir(folder);
}

static void make_folder(void)
{
    if (!mkdtemp(folder) || setenv("CREDENTIALS_DIRECTORY", folder, 1) < 0 || atexit(remove_folder))
        abort();
    folder_fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static void put(const char *name, const uint8_t *data, size_t size)
{
    _cleanup_close_ int fd =
        openat(folder_fd, name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

    if (fd < 0 || write_all(fd, data, size) < 0)
        abort();
}

/* What is synced must come back the same. */
static void check_round_trip(struct upload_log *upload_log)
{
    _cleanup_(upload_log_done) struct upload_log again = {0};
    size_t waiting = 0, refused = 0;

    if (upload_log_sync(upload_log) < 0 || upload_log_open(&again, folder_fd, upload_log->name) < 0)
        abort();
    map_for_each (slot, &upload_log->entries) {
        const struct entry *entry = slot->value, *other = upload_log_find(&again, entry->key);

        if (!other || other->state != entry->state || other->value != entry->value)
            abort();
        waiting += entry->state == ENTRY_WAITING;
        refused += entry->state == ENTRY_REFUSED;
    }
    if (again.entries.count != upload_log->entries.count || waiting != upload_log->waiting ||
        refused != upload_log->refused)
        abort();
}

static void try_upload_log(const uint8_t *data, size_t size)
{
    const struct shipper shipper = {.options = &options, .store = folder};
    _cleanup_(destination_freep) struct destination *pyroscope = pyroscope_new(&shipper);
    _cleanup_(destination_freep) struct destination *s3 = s3_new(&shipper);
    _cleanup_(upload_log_done) struct upload_log upload_log = {0};

    put("progress", data, size);
    if (upload_log_open(&upload_log, folder_fd, "progress") < 0)
        return;
    for (size_t i = 0; i < 3; i++)
        put(names[2 + i], (const uint8_t *)"key", 3);
    if (http_load_credentials(pyroscope->http) < 0 || http_load_credentials(s3->http) < 0 ||
        pyroscope->scan(pyroscope, &upload_log) < 0 || s3->scan(s3, &upload_log) < 0)
        abort();
    check_round_trip(&upload_log);
}

/* A key goes into a header, which a control character could end. */
static void check_key(const char *key)
{
    for (; key && *key; key++)
        if (iscntrl((uint8_t)*key))
            abort();
}

static void try_credentials(const uint8_t *data, size_t size)
{
    const struct shipper shipper = {.options = &options};
    _cleanup_(destination_freep) struct destination *s3 = s3_new(&shipper);
    const struct credentials *keys = http_credentials(s3->http);
    _cleanup_free_ char *text = xstrndup((const char *)data, size);

    for (size_t i = 0; i < 3; i++)
        put(names[2 + i], data + size * i / 3, size * (i + 1) / 3 - size * i / 3);
    if (http_load_credentials(s3->http) < 0)
        return;
    check_key(keys->user);
    check_key(keys->secret);
    check_key(keys->token);
    credentials_redact(keys, text);
    if (!strchr(keys->secret, '*') && strstr(text, keys->secret))
        abort();
}

static void try_other_keys(const uint8_t *data, size_t size)
{
    const struct shipper shipper = {.options = &options};
    _cleanup_(destination_freep) struct destination *otlp = otlp_new(&shipper);
    _cleanup_(credentials_done) struct credentials keys = {0};
    _cleanup_free_ char *text = xstrndup((const char *)data, size);

    put("otlp-headers", data, size);
    (void)http_load_credentials(otlp->http);
    array_for_each (header, &http_credentials(otlp->http)->headers)
        check_key(*header);
    (void)aws_keys_parse_file(text, "file", "default", &keys);
    check_key(keys.user);
    check_key(keys.secret);
    check_key(keys.token);
}

static void try_status(const uint8_t *data, size_t size)
{
    struct shipping_status status;

    put("s3.json", data, size);
    if (shipping_status_read(folder, "s3", &status) && shipping_lag_ns(&status) > INT64_MAX)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (folder_fd < 0)
        make_folder();
    try_upload_log(data, size);
    try_credentials(data, size);
    try_other_keys(data, size);
    try_status(data, size);
    return 0;
}
