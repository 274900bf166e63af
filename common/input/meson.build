common_sources += files(
  'address_map.c', 'bundle_unpack.c', 'bundle_write.c', 'chain.c', 'event_set.c', 'first_pass.c',
  'jit_map.c', 'pool.c', 'problems.c', 'process_history.c', 'process_history_build.c',
  'scratch_folder.c', 'source.c', 'unwind_tables.c',
)
