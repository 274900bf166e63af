common_sources += files(
  'cgroup.c', 'claim.c', 'collector.c', 'debug_file.c', 'demangle.c',
  'extract.c', 'finder.c', 'kallsyms.c', 'resolver.c', 'runtime_symbols.c', 'save.c', 'source_lines.c',
  'store.c', 'symtab.c',
)
common_sources += files(debuginfod_dep.found() ? 'debug_server.c' : 'debug_server_none.c')
