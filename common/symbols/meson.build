common_sources += files(
  'cgroup.c', 'claim.c', 'collector.c', 'debug_file.c', 'demangle.c',
  'extract.c', 'finder.c', 'inline_reader.c', 'inline_store.c', 'inline_table.c', 'kallsyms.c',
  'resolver.c', 'runtime_symbols.c', 'save.c', 'save_inlines.c', 'source_lines.c', 'store.c', 'symtab.c',
)
common_sources += files(debuginfod_dep.found() ? 'debug_server.c' : 'debug_server_none.c')
