#include "ipc/shipping.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/output.h"
#include "base/text.h"
#include "base/units.h"

#include <unistd.h>

#define STATUS_FILE_MAX (64 * KiB)

const char *const shipping_destinations[SHIPPING_DESTINATIONS] = {"s3", "pyroscope", "otlp"};

static const char *const count_names[SHIPPING_COUNTS] = {
    [SHIPPING_WAITING] = "waiting",   [SHIPPING_SET_ASIDE] = "set_aside",
    [SHIPPING_SENT] = "sent",         [SHIPPING_BYTES] = "bytes_sent",
    [SHIPPING_EXPIRED] = "expired",   [SHIPPING_REFUSED] = "refused",
    [SHIPPING_FAILURES] = "failures",
};

const char *shipping_state_folder(const char *flag_value)
{
    const char *folder = flag_value ? flag_value : getenv("PERFCOMP_SHIP_STATE");

    return folder && *folder ? folder : DEFAULT_SHIP_STATE;
}

static json_object *to_json(const char *destination, const struct shipping_status *status)
{
    json_object *object = json_new_object();

    json_set_text(object, "destination", destination);
    json_set_int(object, "caught_up_us", status->caught_up_ns / (int64_t)NS_PER_US);
    for (size_t i = 0; i < SHIPPING_COUNTS; i++)
        json_set_uint(object, count_names[i], status->counts[i]);
    json_set_text(object, "error", *status->error ? status->error : NULL);
    return object;
}

int shipping_status_write(int state_fd, const char *destination,
                          const struct shipping_status *status)
{
    _cleanup_json_ json_object *object = to_json(destination, status);
    _cleanup_free_ char *name = xasprintf("%s.json", destination);
    _cleanup_free_ char *text = xasprintf("%s\n", json_format(object));

    return write_file_at(state_fd, name, 0640, text, strlen(text));
}

void shipping_status_remove(int state_fd, const char *destination)
{
    _cleanup_free_ char *name = xasprintf("%s.json", destination);

    (void)unlinkat(state_fd, name, 0);
}

bool shipping_status_read(const char *folder, const char *destination, struct shipping_status *ret)
{
    _cleanup_free_ char *path = xasprintf("%s/%s.json", folder, destination);
    _cleanup_(buffer_done) struct buffer text = {0};
    _cleanup_json_ json_object *object = NULL;
    const char *error;
    int64_t caught_up_us;

    if (read_file_at(AT_FDCWD, path, STATUS_FILE_MAX, &text) < 0 ||
        json_parse_object(buffer_text(&text), text.size, 4, &object) < 0)
        return false;
    caught_up_us = json_get_int(object, "caught_up_us");
    ret->caught_up_ns = CLAMP(caught_up_us, 0, INT64_MAX / (int64_t)NS_PER_US) * (int64_t)NS_PER_US;
    for (size_t i = 0; i < SHIPPING_COUNTS; i++)
        ret->counts[i] = json_get_uint(object, count_names[i]);
    error = json_get_text(object, "error");
    text_copy(ret->error, sizeof(ret->error), error ? error : "");
    return true;
}

uint64_t shipping_lag_ns(const struct shipping_status *status)
{
    int64_t lag_ns = wall_ns() - status->caught_up_ns;

    return lag_ns > 0 ? (uint64_t)lag_ns : 0;
}

static void print_status(const char *destination, const struct shipping_status *status)
{
    _cleanup_free_ char *error = text_printable(status->error);
    const uint64_t *counts = status->counts;

    printf("shipping to %s: %s waiting, %s behind; %s sent (%s)", destination,
           format_count(counts[SHIPPING_WAITING]).text,
           format_duration(shipping_lag_ns(status)).text, format_count(counts[SHIPPING_SENT]).text,
           format_size(counts[SHIPPING_BYTES]).text);
    if (counts[SHIPPING_EXPIRED])
        printf(", %s expired unsent", format_count(counts[SHIPPING_EXPIRED]).text);
    if (counts[SHIPPING_REFUSED])
        printf(", %s refused", format_count(counts[SHIPPING_REFUSED]).text);
    printf("%s%s\n", *error ? "\n  " : "", error);
}

void shipping_print(void)
{
    struct shipping_status status;

    for (size_t i = 0; i < SHIPPING_DESTINATIONS; i++)
        if (shipping_status_read(shipping_state_folder(NULL), shipping_destinations[i], &status))
            print_status(shipping_destinations[i], &status);
}

json_object *shipping_json(void)
{
    json_object *array = json_new_array();
    struct shipping_status status;

    for (size_t i = 0; i < SHIPPING_DESTINATIONS; i++)
        if (shipping_status_read(shipping_state_folder(NULL), shipping_destinations[i], &status))
            json_append(array, to_json(shipping_destinations[i], &status));
    return array;
}
