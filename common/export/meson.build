common_sources += files(
  'arena.c', 'folded.c', 'gzip.c', 'jsonl.c', 'otlp.c', 'paths.c', 'pprof.c', 'service.c',
)
foreach format : ['otlp', 'pprof']
  common_sources += custom_target(format + '-messages',
    input: format + '.proto',
    output: [format + '.pb-c.c', format + '.pb-c.h'],
    command: protoc_command,
  )
endforeach
