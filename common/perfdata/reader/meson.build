reader_deps = [perfdata_dep, zstd_dep]
reader_dep = declare_dependency(
  link_with: static_library('reader',
    files('events.c', 'header.c', 'inflater.c', 'parse.c', 'recording.c', 'sections.c',
          'stream.c', 'swap.c', 'walker.c'),
    dependencies: reader_deps),
  dependencies: reader_deps,
)
