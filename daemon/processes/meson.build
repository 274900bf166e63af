daemon_sources += files(
  'mappings.c', 'moved_text.c', 'procfs.c', 'reconcile.c', 'table.c', 'tracker.c', 'upkeep.c',
  'world.c',
)
