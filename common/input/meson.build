common_sources += files(
  'address_map.c', 'bundle.c', 'chain.c', 'pool.c', 'problems.c', 'process_history.c', 'source.c', 'wait_sample.c',
)
