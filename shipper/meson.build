# Earlier versions sign an empty body, whatever x-amz-content-sha256 says.
curl_dep = dependency('libcurl', version: '>= 7.87', required: get_option('ship'))
crypto_dep = dependency('libcrypto', required: get_option('ship'))
have_ship = curl_dep.found() and crypto_dep.found()
if not have_ship
  subdir_done()
endif

shipper_deps = [common_dep, curl_dep, crypto_dep]
shipper_sources = files(
  'aws_keys.c', 'credentials.c', 'http.c', 'inventory.c', 'options.c', 'otlp.c', 'pusher.c',
  'pyroscope.c', 'query_context.c', 'rate_limit.c', 's3.c', 'upload_log.c', 'uploader.c',
)
shipper_sources += custom_target('push-messages',
  input: 'push.proto',
  output: ['push.pb-c.c', 'push.pb-c.h'],
  command: protoc_command,
)

shipper_dep = declare_dependency(
  link_with: static_library('shipper', shipper_sources, dependencies: shipper_deps),
  include_directories: '.',
  dependencies: shipper_deps,
)

executable('perfcomp-ship', 'main.c', dependencies: shipper_dep, install: true)
