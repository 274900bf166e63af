pprof_messages = custom_target('pprof-messages',
  input: 'pprof.proto',
  output: ['pprof.pb-c.c', 'pprof.pb-c.h'],
  command: [find_program('protoc-c'), '--proto_path=@CURRENT_SOURCE_DIR@', '--c_out=@OUTDIR@',
            '@INPUT@'],
)

flame_page = custom_target('flame-page',
  input: 'page/index.html',
  output: 'flame_page.c',
  depend_files: files(
    'page/format.js', 'page/graph.js', 'page/main.js', 'page/paint.js', 'page/panels.js',
    'page/profile.js', 'page/style.css', 'page/timeline.js', 'page/tree.js',
  ),
  command: [find_program('page/embed.py'), '@INPUT@', '@OUTPUT@'],
)

client_sources += [pprof_messages, flame_page]
client_sources += files(
  'breakdown.c', 'buckets.c', 'diff.c', 'figures.c', 'flame.c', 'folded.c', 'grouping.c', 'jsonl.c',
  'listing.c', 'paths.c', 'pprof.c', 'pprof_message.c', 'report.c', 'row_order.c', 'summary.c',
  'table.c', 'terminal.c', 'timeline.c',
)
client_deps += [dependency('libprotobuf-c'), zlib_dep]
