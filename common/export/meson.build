common_sources += files(
  'folded.c', 'gzip.c', 'jsonl.c', 'paths.c', 'pprof.c',
)
common_sources += custom_target('pprof-messages',
  input: 'pprof.proto',
  output: ['pprof.pb-c.c', 'pprof.pb-c.h'],
  command: protoc_command,
)
