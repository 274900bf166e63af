common_sources += files(
  'build.c', 'cfi.c', 'flow.c', 'glibc.c', 'go_rules.c', 'infer.c', 'instruction.c', 'pages.c',
  'rows.c', 'rule_cache.c', 'step_x86_64.c', 'table.c', 'unwind.c',
)
