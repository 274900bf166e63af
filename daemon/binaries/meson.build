daemon_sources += files(
  'binaries.c', 'binary_cache.c', 'file_finder.c', 'inline_demand.c', 'loader.c', 'loader_child.c',
  'mapped_file.c', 'mounts.c', 'open_files.c', )
