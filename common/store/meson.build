common_sources += files(
  'catalog.c', 'join.c', 'late_names.c', 'repair.c', 'segment_name.c', 'snapshot.c', 'trims.c',
  'no_waits.c', 'verify.c', 'wait_ends.c',
)
