common_sources += files(
  'address_map.c', 'bundle.c', 'chain.c', 'pool.c', 'problems.c', 'process_history.c', 'shown_frames.c', 'source.c', 'wait_sample.c',
)
