#include "s3/bucket_key.h"

#include "http.h"
#include "store/catalog.h"

#include <string.h>

#define HASH_DIGITS 16
#define HOST_MAX_BYTES 80 /* once encoded, it must still fit the name of a downloaded folder */

static void append_partition(struct buffer *key, const struct bucket_file *file)
{
    _cleanup_free_ char *host =
        xstrndup(file->host && *file->host ? file->host : "unknown", HOST_MAX_BYTES);
    time_t seconds = file->start_wall_ns / (int64_t)NS_PER_SEC;
    char day[32] = "";
    struct tm parts;

    if (gmtime_r(&seconds, &parts))
        (void)strftime(day, sizeof(day), "%Y-%m-%d", &parts);
    buffer_printf(key, "day=%s/host=", day);
    /* This is also how Hive escapes a partition's value, so the engines decode it. */
    http_append_encoded(key, host, "");
}

char *bucket_key(enum bucket_tree tree, const struct bucket_file *file)
{
    static const char *const folders[] = {"segments", "tables", "incidents"};
    _cleanup_free_ char *name = xstrdup(file->name);
    char *slash = strchr(name, '/');
    struct buffer key = {0};

    if (slash && tree == TREE_TABLES)
        *slash = '-';
    buffer_printf(&key, "%s/", folders[tree]);
    append_partition(&key, file);
    buffer_printf(&key, "/%s-%.*s%s", name, HASH_DIGITS, file->sha256_hex,
                  tree == TREE_TABLES ? ".jsonl.gz" : SEALED_SUFFIX);
    return buffer_take_text(&key);
}
