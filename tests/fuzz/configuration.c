/* Any bytes as a configuration file: understood, or refused with the file and line. */
#include "manager/configuration.h"

#include "base/error.h"
#include "base/text.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* What is saved for a restart must come back the same. */
static void check_round_trip(const struct settings *settings)
{
    _cleanup_json_ json_object *object = settings_to_json(settings);
    struct settings again;

    if (settings_from_json(object, &again) < 0 || !settings_equal(settings, &again))
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    _cleanup_(conf_done) struct conf conf = {0};
    _cleanup_(configuration_done) struct configuration configuration = {0};
    int r = conf_parse(&conf, "fuzz.conf", (const char *)data, size);

    if (r >= 0)
        r = configuration_from_conf(&conf, &configuration);
    if (r < 0 && (r != -EUSAGE || !text_after_prefix(error_text(r), "fuzz.conf:")))
        abort();
    array_for_each (session, &configuration.sessions)
        check_round_trip(&session->settings);
    return 0;
}
