daemon_sources += files(
  'binaries.c', 'binary_cache.c', 'cgroups.c', 'errand.c',
  'file_finder.c', 'holds.c', 'host_watch.c',
  'job_thread.c', 'kernel_text.c', 'mapped_file.c', 'mappings.c', 'mounts.c',
  'moved_text.c', 'procfs.c', 'reconcile.c',
  'side_band.c', 'symbol_demand.c', 'table.c', 'tracker.c', 'upkeep.c', 'world.c',
)
