#include "manager/desired_state.h"

#include "base/build_id.h"
#include "base/error.h"
#include "base/output.h"
#include "base/text.h"

#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#define STATE_FOLDER "state"
#define STATE_SUFFIX ".json"
#define STATE_FORMAT 1
#define STATE_FILE_MAX (64 * KiB)
#define STATE_DEPTH_MAX 8
#define STAT_FIELDS_BEFORE_START_TIME 20 /* counted from the end of the name */

/* 0 if there is no such process. */
static uint64_t process_start_ticks(uint64_t pid)
{
    _cleanup_(buffer_done) struct buffer stat = {0};
    const char *at;
    char path[48];

    text_format(path, sizeof(path), "/proc/%" PRIu64 "/stat", pid);
    if (pid == 0 || read_file_at(AT_FDCWD, path, 4 * KiB, &stat) < 0)
        return 0;
    at = strrchr(buffer_text(&stat), ')');
    for (int i = 0; at && i < STAT_FIELDS_BEFORE_START_TIME; i++)
        at = strchr(at + 1, ' ');
    return at ? strtoull(at, NULL, 10) : 0;
}

struct desired_state desired_state_to_record(const struct settings *settings, bool is_configured)
{
    return (struct desired_state){
        .settings = *settings,
        .should_record = true,
        .is_configured = is_configured,
        .began = instant_now(),
        .process_ticks = process_start_ticks(settings->pid),
    };
}

/* Not by the wall clock, which may be wrong by years after a boot. */
static uint64_t time_left_ns(const struct desired_state *desired, struct disk_manager *disk,
                             const struct instant *now)
{
    uint64_t duration_ns = desired->settings.duration_ns;

    return duration_ns
               ? duration_ns - MIN(disk_manager_age(disk, &desired->began, now), duration_ns)
               : 0;
}

int64_t desired_state_deadline_wall_ns(const struct desired_state *desired,
                                       struct disk_manager *disk)
{
    struct instant now = instant_now();

    return desired->settings.duration_ns
               ? instant_add(now, (int64_t)time_left_ns(desired, disk, &now)).wall_ns
               : 0;
}

uint64_t desired_state_time_left_ns(const struct desired_state *desired, struct disk_manager *disk)
{
    struct instant now = instant_now();
    uint64_t left_ns = time_left_ns(desired, disk, &now);

    return desired->settings.duration_ns ? MAX(left_ns, 1) : 0;
}

const char *desired_state_why_over(const struct desired_state *desired, struct disk_manager *disk)
{
    struct instant now = instant_now();

    if (desired->settings.duration_ns && time_left_ns(desired, disk, &now) == 0)
        return "its duration has ended";
    if (desired->settings.pid &&
        (!boot_id_equal(&now.boot, &desired->began.boot) ||
         process_start_ticks(desired->settings.pid) != desired->process_ticks))
        return "its process has ended";
    return NULL;
}

static json_object *desired_state_to_json(const struct desired_state *desired)
{
    struct build_id boot =
        build_id_from(desired->began.boot.bytes, sizeof(desired->began.boot.bytes));
    json_object *object = json_new_object();

    json_set_int(object, "format", STATE_FORMAT);
    json_set_bool(object, "record", desired->should_record);
    json_set_bool(object, "configured", desired->is_configured);
    json_set_text(object, "boot_id", build_id_hex(&boot).text);
    json_set_int(object, "began_wall_ns", desired->began.wall_ns);
    json_set_int(object, "began_boot_ns", desired->began.boot_ns);
    json_set_uint(object, "process_ticks", desired->process_ticks);
    json_set(object, "settings", settings_to_json(&desired->settings));
    return object;
}

static int desired_state_from_json(const json_object *object, struct desired_state *ret)
{
    const char *boot_text = json_get_text(object, "boot_id");
    struct build_id boot;

    if (json_get_int(object, "format") > STATE_FORMAT)
        return fail(-EPROTO, "a newer perfcomp wrote it");
    if (!boot_text || !build_id_from_hex(boot_text, &boot))
        return fail(-EBADMSG, "it is incomplete");
    *ret = (struct desired_state){
        .should_record = json_get_bool(object, "record"),
        .is_configured = json_get_bool(object, "configured"),
        .began = {.wall_ns = json_get_int(object, "began_wall_ns"),
                  .is_elapsed = true,
                  .boot_ns = json_get_int(object, "began_boot_ns")},
        .process_ticks = json_get_uint(object, "process_ticks"),
    };
    memcpy(ret->began.boot.bytes, boot.bytes, sizeof(ret->began.boot.bytes));
    return settings_from_json(json_get(object, "settings", json_type_object), &ret->settings);
}

static char *state_folder(const char *store)
{
    return xasprintf("%s/" STATE_FOLDER, store);
}

static char *state_path(const char *store, const char *name)
{
    return xasprintf("%s/" STATE_FOLDER "/%s" STATE_SUFFIX, store, name);
}

int desired_state_save(const char *store, const char *name, const struct desired_state *desired)
{
    _cleanup_json_ json_object *object = desired_state_to_json(desired);
    _cleanup_free_ char *text = xasprintf("%s\n", json_format(object));
    _cleanup_free_ char *folder = state_folder(store);
    _cleanup_free_ char *path = state_path(store, name);
    int r = make_directories_at(AT_FDCWD, folder, STORE_DIRECTORY_MODE);

    if (r >= 0)
        r = write_file_at(AT_FDCWD, path, STORE_FILE_MODE, text, strlen(text));
    if (r >= 0)
        r = sync_parent_at(AT_FDCWD, folder);
    /* A full disk must not bring a stopped session back, and deleting takes no room. */
    if (r < 0 && !desired->should_record && unlink(path) == 0)
        (void)sync_parent_at(AT_FDCWD, path);
    return r;
}

int desired_state_load(const char *store, const char *name, struct desired_state *ret)
{
    _cleanup_(buffer_done) struct buffer text = {0};
    _cleanup_json_ json_object *object = NULL;
    _cleanup_free_ char *path = state_path(store, name);
    int r = read_file_at(AT_FDCWD, path, STATE_FILE_MAX, &text);

    if (r < 0)
        return r;
    while (text.size > 0 && text.data[text.size - 1] == '\n')
        text.size--;
    r = json_parse_object(buffer_text(&text), text.size, STATE_DEPTH_MAX, &object);
    if (r >= 0)
        r = desired_state_from_json(object, ret);
    return r < 0 ? fail_context(r, "cannot use %s", path) : 0;
}

int desired_state_delete(const char *store, const char *name)
{
    _cleanup_free_ char *path = state_path(store, name);

    if (unlink(path) < 0)
        return errno == ENOENT ? 0 : fail_errno("cannot delete %s", path);
    return sync_parent_at(AT_FDCWD, path);
}

void desired_state_list(const char *store, struct string_list *ret)
{
    _cleanup_free_ char *folder = state_folder(store);
    _cleanup_(closedirp) DIR *directory = open_directory_at(AT_FDCWD, folder);

    for (struct dirent *entry; directory && (entry = directory_next(directory));) {
        _cleanup_free_ char *name = NULL;

        if (!text_has_suffix(entry->d_name, STATE_SUFFIX))
            continue;
        name = xstrndup(entry->d_name, strlen(entry->d_name) - strlen(STATE_SUFFIX));
        if (session_name_check(name) >= 0)
            array_push(ret, take_ptr(&name));
    }
}
