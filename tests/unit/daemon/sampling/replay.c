/*
 * replay STORE CPUS PROCESSES FORKS_A_SECOND SECONDS PID...
 *
 * Tapes real samples of the running processes PID..., and stops them with SIGSTOP. Then plays the
 * tape at 99 Hz through the real workers, process table and writer, as a machine with that many
 * busy CPUs and processes. Prints the counts and the costs as JSON.
 */
#include "replay.h"

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "base/units.h"
#include "disk/disk_manager.h"
#include "session/session.h"

#include <poll.h>
#include <signal.h>

#define TAPE_SAMPLES 2000
#define TICK_NS (NS_PER_SEC / 99)
#define FIRST_FAKE_PID 10000000 /* above the kernel's limit */
#define WARM_UP_TICKS 150

/* A CPU stays with one process for this many samples. One sample in SHORT_SHARE is of a new one. */
#define TIME_SLICE_TICKS 10
#define SHORT_SHARE 10

struct player {
    struct tape tape;
    uint64_t cpus, processes, forks_a_second, seconds;
    uint64_t tick, forks, samples, dropped, peak_memory;
    struct recorder *recorder;
    struct session *session;
};

struct costs {
    uint64_t all_ns, sampling_ns, samples;
};

/* The heap and the stacks. */
static uint64_t private_memory(void)
{
    _cleanup_(buffer_done) struct buffer text = {0};
    const char *line = NULL;

    if (read_file_at(AT_FDCWD, "/proc/self/status", 16 * KiB, &text) >= 0)
        line = strstr(buffer_text(&text), "RssAnon:");
    return line ? strtoull(line + strlen("RssAnon:"), NULL, 10) * KiB : 0;
}

static void note_memory(struct player *player)
{
    uint64_t bytes = private_memory();

    player->peak_memory = MAX(player->peak_memory, bytes);
}

static void flush(struct player *player)
{
    uint64_t ticket = session_request(player->session, SESSION_FLUSH);

    while (!session_has_reached(player->session, ticket))
        (void)poll(NULL, 0, 2);
}

static uint32_t short_pid(const struct player *player, uint64_t fork)
{
    return (uint32_t)(FIRST_FAKE_PID + player->processes + fork);
}

/* Fake processes take turns at being each real one. */
static const struct process_reading *source_of(const struct player *player, uint32_t pid)
{
    return &player->tape.sources.items[(pid - FIRST_FAKE_PID) % player->tape.sources.count];
}

/* A pid just below NEAR that runs the sample's program. */
static uint32_t pid_for(const struct player *player, const struct taped_sample *sample,
                        uint64_t near)
{
    uint64_t sources = player->tape.sources.count, number = near - FIRST_FAKE_PID;

    return (uint32_t)(FIRST_FAKE_PID + (MAX(number, sources) / sources - 1) * sources +
                      sample->source);
}

/* Each new process execs, and ends a hundred forks later. */
static void play_forks(struct player *player)
{
    for (; player->forks < player->tick * player->forks_a_second / 99; player->forks++) {
        uint32_t cpu = (uint32_t)(player->forks % player->cpus),
                 pid = short_pid(player, player->forks);
        const struct process_reading *source = source_of(player, pid);

        player->dropped += !machine_task(cpu, PERF_RECORD_FORK, pid, source->pid);
        player->dropped += !machine_exec(cpu, pid, source);
        if (player->forks >= 100)
            player->dropped += !machine_task(cpu, PERF_RECORD_EXIT, pid - 100, source->pid);
    }
}

static void play_samples(struct player *player)
{
    for (uint32_t cpu = 0; cpu < player->cpus; cpu++, player->samples++) {
        const struct taped_sample *sample =
            &player->tape.samples
                 .items[(hash_u64(cpu) + player->tick) % player->tape.samples.count];
        uint64_t near =
            FIRST_FAKE_PID + hash_pair(cpu, player->tick / TIME_SLICE_TICKS) % player->processes;

        if (player->samples % SHORT_SHARE == 0)
            near = short_pid(player, player->forks);
        player->dropped += !machine_sample(cpu, sample, pid_for(player, sample, near));
    }
}

static void play(struct player *player, uint64_t ticks)
{
    uint64_t next_ns = monotonic_ns();

    for (uint64_t end = player->tick + ticks; player->tick < end; player->tick++) {
        struct timespec next = timespec_from_ns(next_ns += TICK_NS);

        play_forks(player);
        play_samples(player);
        note_memory(player);
        (void)clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &next, NULL);
    }
    flush(player);
}

static void populate(struct player *player)
{
    flush(player);
    for (uint32_t i = 0; i < player->processes; i++) {
        uint32_t pid = FIRST_FAKE_PID + i;

        while (!machine_task(i % (uint32_t)player->cpus, PERF_RECORD_FORK, pid,
                             source_of(player, pid)->pid))
            flush(player);
        if (i % 2000 == 1999)
            flush(player);
    }
}

/* Of the workers and the writer. */
static uint64_t sampling_cpu_ns(void)
{
    _cleanup_(closedirp) DIR *tasks = opendir("/proc/self/task");
    _cleanup_(buffer_done) struct buffer text = {0};
    struct dirent *task;
    uint64_t sum = 0;
    char path[300];

    while (tasks && (task = directory_next(tasks))) {
        text_format(path, sizeof(path), "%s/comm", task->d_name);
        if (read_file_at(dirfd(tasks), path, KiB, &text) < 0 ||
            !(text_after_prefix(buffer_text(&text), "ring/") ||
              streq(buffer_text(&text), "writer\n")))
            continue;
        text_format(path, sizeof(path), "%s/schedstat", task->d_name);
        if (read_file_at(dirfd(tasks), path, KiB, &text) >= 0)
            sum += strtoull(buffer_text(&text), NULL, 10);
    }
    return sum;
}

static struct costs costs_so_far(const struct player *player)
{
    return (struct costs){clock_ns(CLOCK_PROCESS_CPUTIME_ID) - clock_ns(CLOCK_THREAD_CPUTIME_ID),
                          sampling_cpu_ns(), player->samples};
}

static void report(struct player *player, struct costs before, uint64_t memory_before)
{
    _cleanup_json_ json_object *json = json_new_object();
    struct costs after = costs_so_far(player);
    double samples = (double)(after.samples - before.samples);
    struct recorder_status shared;
    struct session_status status;

    session_get_status(player->session, &status);
    recorder_get_status(player->recorder, &shared);
    json_set_uint(json, "played", player->samples);
    json_set_uint(json, "dropped", player->dropped + status.lost);
    json_set_uint(json, "stored", status.samples);
    json_set_uint(json, "whole", status.stacks_whole);
    json_set_double(json, "ns_a_sample", (double)(after.all_ns - before.all_ns) / samples);
    json_set_double(json, "sampling_ns_a_sample",
                    (double)(after.sampling_ns - before.sampling_ns) / samples);
    json_set_uint(json, "memory_bytes",
                  player->peak_memory - memory_before + shared.ring_bytes +
                      status.ring_size * status.cpus);
    json_print(json);
}

static int record_replay(struct player *player, const char *store)
{
    struct disk_manager_limits limits = {.max_size = DISK_MANAGER_LIMIT_DEFAULT, .keep_free = 0};
    _cleanup_(disk_manager_freep) struct disk_manager *disk_manager = NULL;
    _cleanup_(recorder_freep) struct recorder *recorder = NULL;
    _cleanup_(session_freep) struct session *session = NULL;
    uint64_t memory_before = private_memory();
    struct settings settings;
    struct costs warm;
    int r = disk_manager_open(store, &limits, &disk_manager);

    settings_init(&settings);
    settings.waits = settings.runtimes = false; /* they would be of the real machine */
    if (r >= 0)
        r = recorder_new(disk_manager, &recorder);
    machine_pretend((uint32_t)player->cpus);
    if (r >= 0)
        r = session_start(recorder, &(struct session_plan){SESSION_DEFAULT, &settings, NULL, 0},
                          &session);
    if (r < 0)
        return r;
    player->recorder = recorder;
    player->session = session;
    populate(player);
    play(player, WARM_UP_TICKS);
    warm = costs_so_far(player);
    play(player, player->seconds * 99);
    report(player, warm, memory_before);
    return 0;
}

static int run(int argc, char **argv, struct player *player)
{
    uint64_t *const numbers[] = {&player->cpus, &player->processes, &player->forks_a_second,
                                 &player->seconds};
    _cleanup_(array_done) struct pid_list processes = {0};
    int r =
        argc > 6 ? 0 : fail(-EUSAGE, "usage: STORE CPUS PROCESSES FORKS_A_SECOND SECONDS PID...");

    for (int i = 2; i < argc && r >= 0; i++) {
        uint64_t pid = 0;

        r = parse_number(argv[i], 1, FIRST_FAKE_PID, i < 6 ? numbers[i - 2] : &pid);
        if (pid)
            array_push(&processes.pids, (uint32_t)pid);
    }
    if (r >= 0)
        r = tape_record(&player->tape, &processes, TAPE_SAMPLES);
    if (r < 0)
        return r;
    array_for_each (pid, &processes.pids)
        (void)kill((pid_t)*pid, SIGSTOP);
    return record_replay(player, argv[1]);
}

int main(int argc, char **argv)
{
    struct player player = {0};
    int r = run(argc, argv, &player);

    if (r < 0)
        log_error("%s", error_text(r));
    tape_done(&player.tape);
    return error_exit_status(r);
}
