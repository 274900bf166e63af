shipper_sources += files('pusher.c', 'pyroscope.c', 'service.c')
shipper_sources += custom_target('push-messages',
  input: 'push.proto',
  output: ['push.pb-c.c', 'push.pb-c.h'],
  command: protoc_command,
)
