#include "base/map.h"
#include "base/text.h"
#include "export/gzip.h"
#include "export/otlp.pb-c.h"
#include "export/service.h"
#include "otlp.h"
#include "pyroscope.h"

#include <zlib.h>

#include "check.h"

static void delays_double_with_jitter_up_to_a_limit(__attribute__((unused)) void **state)
{
    for (unsigned failures = 1; failures < 100; failures++) {
        uint64_t ceiling = failures < 10 ? NS_PER_SEC << (failures - 1) : BACKOFF_MAX_NS;
        uint64_t least = UINT64_MAX, most = 0;

        for (int i = 0; i < 200; i++) {
            uint64_t delay = backoff_ns(NS_PER_SEC, failures);

            least = MIN(least, delay);
            most = MAX(most, delay);
        }
        assert_in_range(least, ceiling / 2, ceiling / 8 * 5);
        assert_in_range(most, ceiling / 8 * 7, ceiling);
    }
}

static void labels_take_a_form_that_every_server_accepts(__attribute__((unused)) void **state)
{
    _cleanup_(labels_done) struct labels series = {0};
    _cleanup_(buffer_done) struct buffer long_value = {0};

    for (int i = 0; i < 1000; i++)
        buffer_append_text(&long_value, "€");
    pyroscope_add_label(&series, "9 a.b", "x\xff");
    pyroscope_add_label(&series, "_9_a_b", "the name is taken");
    pyroscope_add_label(&series, "__tenant__", "reserved");
    pyroscope_add_label(&series, "empty", "");
    pyroscope_add_label(&series, "long", buffer_text(&long_value));
    assert_int_equal(series.list.count, 2);
    assert_string_equal(labels_get(&series, "_9_a_b"), "x\\xff");
    assert_int_equal(strlen(labels_get(&series, "long")), 2046);
}

static void a_busy_stretch_is_cut_finer_than_a_quiet_one(__attribute__((unused)) void **state)
{
    const struct slice quiet = {0, NS_PER_MIN}, busy = {NS_PER_MIN, 2 * NS_PER_MIN};
    struct segment segment = {0};
    struct slice fitted;

    for (uint64_t second = 0; second < 120; second++)
        array_push(&segment.index.chunks,
                   (struct segment_chunk){.info = {.kind = CHUNK_SAMPLES,
                                                   .raw_size = second < 60 ? KiB : MiB,
                                                   .first_ns = second * NS_PER_SEC,
                                                   .last_ns = (second + 1) * NS_PER_SEC}});
    assert_int_equal(query_context_fit(&segment, quiet).end_ns, quiet.end_ns);
    fitted = query_context_fit(&segment, busy);
    assert_int_equal(fitted.start_ns, busy.start_ns);
    assert_in_range(fitted.end_ns - fitted.start_ns, NS_PER_SEC, 6 * NS_PER_SEC);
    array_free(&segment.index.chunks);
}

static void check_gzip(const struct buffer *in, size_t step)
{
    _cleanup_(gzip_freep) struct gzip *gzip = gzip_new();
    _cleanup_(buffer_done) struct buffer out = {0};
    _cleanup_free_ uint8_t *back = xmalloc(in->size + 1);
    z_stream stream = {.next_out = back, .avail_out = (uInt)in->size + 1};

    for (size_t at = 0; at < in->size; at += step)
        assert_int_equal(gzip_add(gzip, in->data + at, MIN(step, in->size - at), &out), 0);
    assert_int_equal(gzip_finish(gzip, &out), 0);
    stream.next_in = out.data;
    stream.avail_in = (uInt)out.size;
    assert_int_equal(inflateInit2(&stream, MAX_WBITS + 16), Z_OK);
    assert_int_equal(inflate(&stream, Z_FINISH), Z_STREAM_END);
    assert_int_equal(stream.avail_in, 0);
    assert_int_equal(stream.total_out, in->size);
    assert_memory_equal(back, in->data, in->size);
    inflateEnd(&stream);
}

static void zlib_reads_one_gzip_member_however_it_was_fed(__attribute__((unused)) void **state)
{
    _cleanup_(buffer_done) struct buffer in = {0};

    buffer_text(&in);
    check_gzip(&in, 1);
    /* Noise, which grows, and then text, which shrinks. */
    for (uint64_t i = 0; i < 100000; i++)
        buffer_u64(&in, hash_u64(hash_u64(i)));
    for (int i = 0; i < 100000; i++)
        buffer_printf(&in, "row %d\n", i);
    for (size_t step = 7; step < 10 * in.size; step *= 10)
        check_gzip(&in, step);
}

static void a_service_keeps_its_name_when_its_pods_change(__attribute__((unused)) void **state)
{
    static const char *const cases[][3] = {
        {"shop/web-7d9f8b6c54-x2x4z", "shop/web"},
        {"shop/web-api-5bc66df9-qqjr7", "shop/web-api"},
        {"kube-system/kube-proxy-8kzlm", "kube-system/kube-proxy"},
        {"shop/backup-29012340-b7mvt", "shop/backup"},
        {"shop/db-0", "shop/db-0"},
        {"shop/my-redis", "shop/my-redis"},
        {"my-bcdfg/web", "my-bcdfg/web"},
        {"a/monitoring-stack-kube-prometheus-state-metrics-eu-7d9f8b6cx2x4z",
         "a/monitoring-stack-kube-prometheus-state-metrics-eu"},
        {"kube-system/etcd-node1", "kube-system/etcd",
         "/kubepods/pod0123456789abcdef0123456789abcdef"},
        {"", "system", "/"},
        {"", "nginx", "/system.slice/nginx.service"},
        {"", "postgresql@15-main", "/system.slice/postgresql@15-main.service"},
        {"", "user@1000", "/user.slice/user@1000.service"},
        {"", "session", "/user.slice/user-0.slice/session-42.scope"},
        {"", "run", "/system.slice/run-r0f3a9c.scope"},
        {"", "run", "/system.slice/run-u17.service"},
        {"", "run-reports", "/system.slice/run-reports.service"},
        {"", "sshd", "/system.slice/sshd@7-10.0.0.1:22-10.0.0.2:40112.service"},
        {"", "systemd-coredump", "/system.slice/systemd-coredump@3-4711-0.service"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        _cleanup_free_ char *name = service_name(
            &(struct profile_context){.pod = cases[i][0],
                                      .cgroup = cases[i][2] ?: "",
                                      .host = &(struct profile_host){.name = "node1"}});

        assert_string_equal(name, cases[i][1]);
    }
}

/* Row N has a stack of its own. Half of the rows are one unit's, and the rest of 100 others. */
static struct profile *many_stacks(uint32_t count)
{
    struct profile *profile = xnew(struct profile);

    array_push(&profile->events, (struct profile_event){.name = "cpu-clock", .has_cpu_time = true});
    profile->event = profile->events.items;
    array_push(&profile->binaries, (struct profile_binary){.path = "/a", .end = count});
    array_push(&profile->functions, (struct profile_function){.name = "f"});
    for (int i = 0; i <= 100; i++) {
        char unit[16];
        uint32_t number =
            intern_add_text(&profile->texts, text_format(unit, sizeof(unit), "u%d", i));

        array_push(&profile->contexts,
                   (struct profile_context){.process = "",
                                            .thread = "",
                                            .cgroup = "",
                                            .unit = intern_data(&profile->texts, number),
                                            .container = "",
                                            .pod = "",
                                            .session = "",
                                            .wait = "",
                                            .waker = ""});
    }
    profile->stack_frames = xcalloc(count, sizeof(uint32_t));
    for (uint32_t i = 0; i < count; i++) {
        profile->stack_frames[i] = i;
        array_push(&profile->frames, (struct profile_frame){.address = i, .file = ""});
        array_push(&profile->stacks, (struct profile_stack){&profile->stack_frames[i], 1, false});
        array_push(&profile->rows, (struct profile_row){
                                       .stack = i, .context = i % 2 ? 100 : i % 100, .samples = 1});
    }
    return profile;
}

static size_t stacks_in(const struct part *part)
{
    _cleanup_free_ uint8_t *bytes = xmalloc(part->uncompressed_size);
    z_stream stream = {.next_in = part->body.data,
                       .avail_in = (uInt)part->body.size,
                       .next_out = bytes,
                       .avail_out = (uInt)part->uncompressed_size};
    Otlp__Request *request;
    size_t count = 0;

    assert_int_equal(inflateInit2(&stream, MAX_WBITS + 16), Z_OK);
    assert_int_equal(inflate(&stream, Z_FINISH), Z_STREAM_END);
    inflateEnd(&stream);
    request = otlp__request__unpack(NULL, part->uncompressed_size, bytes);
    for (size_t i = 0; i < request->n_resources; i++)
        count += request->resources[i]->scopes[0]->profiles[0]->n_samples;
    otlp__request__free_unpacked(request, NULL);
    return count;
}

static void otlp_requests_are_bounded_and_add_up(__attribute__((unused)) void **state)
{
    const struct ship_options options = {.otlp.url = ""};
    const struct shipper shipper = {.options = &options};
    _cleanup_(destination_freep) struct destination *otlp = otlp_new(&shipper);
    _cleanup_(profile_freep) struct profile *profile = many_stacks(70000);
    _cleanup_(map_done) struct map ids = {0};
    const struct pusher *pusher = (struct pusher *)otlp;
    struct parts parts = {0};
    size_t total = 0;

    assert_int_equal(
        pusher->protocol->encode(pusher, profile, "default", (struct slice){1, 2}, &parts), 0);
    assert_in_range(parts.list.count, 6, 7);
    array_for_each (part, &parts.list) {
        assert_in_range(stacks_in(part), 1, PROFILE_SAMPLES_MAX);
        assert_true(map_add_key(&ids, part->id));
        total += stacks_in(part);
    }
    assert_int_equal(total, profile->rows.count);
    parts_done(&parts);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(zlib_reads_one_gzip_member_however_it_was_fed),
        cmocka_unit_test(delays_double_with_jitter_up_to_a_limit),
        cmocka_unit_test(labels_take_a_form_that_every_server_accepts),
        cmocka_unit_test(a_service_keeps_its_name_when_its_pods_change),
        cmocka_unit_test(otlp_requests_are_bounded_and_add_up),
        cmocka_unit_test(a_busy_stretch_is_cut_finer_than_a_quiet_one),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
