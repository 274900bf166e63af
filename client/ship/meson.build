# Earlier versions sign an empty body, whatever x-amz-content-sha256 says.
curl_dep = dependency('libcurl', version: '>= 7.87', required: get_option('ship'))
crypto_dep = dependency('libcrypto', required: get_option('ship'))
isal_dep = dependency('libisal', required: get_option('ship'))
have_ship = curl_dep.found() and crypto_dep.found() and isal_dep.found()
if not have_ship
  subdir_done()
endif

push_messages = custom_target('push-messages',
  input: 'push.proto',
  output: ['push.pb-c.c', 'push.pb-c.h'],
  command: [find_program('protoc-c'), '--proto_path=@CURRENT_SOURCE_DIR@', '--c_out=@OUTDIR@',
            '@INPUT@'],
)

ship_deps = [client_dep, curl_dep, crypto_dep, isal_dep, zstd_dep]
ship_dep = declare_dependency(
  link_with: static_library('ship', push_messages,
    'bucket.c', 'bucket_key.c', 'bucket_scan.c', 'checksum.c', 'courier.c', 'credentials.c',
    'extractor.c', 'feed.c', 'feed_scan.c', 'gzip.c', 'http.c', 'inventory.c', 'ledger.c',
    'options.c', 'pace.c', 'pyroscope.c', 's3.c', 'service.c', 'spool.c',
    dependencies: ship_deps),
  dependencies: ship_deps,
)

executable('perfcomp-ship', 'main.c', dependencies: ship_dep, install: true)
