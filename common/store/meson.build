common_sources += files(
  'catalog.c', 'join.c', 'late_names.c', 'no_waits.c', 'pack.c', 'repair.c', 'segment_name.c',
  'snapshot.c', 'trims.c', 'verify.c', 'wait_cut.c', 'wait_ends.c',
)
