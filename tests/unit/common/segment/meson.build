unit_tests += {
  'segment': {'source': files('segment.c'), 'deps': [synthetic_dep]},
}
