common_sources += files(
  'address_map.c', 'bundle.c', 'chain.c', 'jit_map.c', 'pool.c', 'problems.c', 'process_history.c',
  'scratch_folder.c', 'source.c',
)
