pprof_messages = custom_target('pprof-messages',
  input: 'pprof.proto',
  output: ['pprof.pb-c.c', 'pprof.pb-c.h'],
  command: [find_program('protoc-c'), '--proto_path=@CURRENT_SOURCE_DIR@', '--c_out=@OUTDIR@',
            '@INPUT@'],
)

client_sources += pprof_messages
client_sources += files('folded.c', 'jsonl.c', 'paths.c', 'pprof.c', 'pprof_message.c')
client_deps += [dependency('libprotobuf-c'), zlib_dep]
