debuginfod_dep = dependency('libdebuginfod', required: get_option('debuginfod'))
symbols_deps = [
  elf_dep, libdw_dep, xxhash_dep, zlib_dep, zstd_dep,
  dependency('liblzma'),
  debuginfod_dep.partial_dependency(compile_args: true),
  cc.find_library('iberty', has_headers: 'libiberty/demangle.h'),
  cc.find_library('dl', required: false),
]

symbols_dep = declare_dependency(
  link_with: static_library('symbols',
    'cgroup.c', 'checksum.c', 'claim.c', 'collector.c', 'debug_file.c', 'demangle.c',
    'entries.c', 'extract.c', 'finder.c', 'kallsyms.c', 'line_reader.c', 'plt.c', 'reach.c',
    'resolver.c', 'save.c', 'source_lines.c', 'split_dwarf.c',
    'store.c', 'stored.c', 'symtab.c', 'unpack.c',
    debuginfod_dep.found() ? 'debug_server.c' : 'debug_server_none.c',
    dependencies: symbols_deps),
  dependencies: symbols_deps,
)
