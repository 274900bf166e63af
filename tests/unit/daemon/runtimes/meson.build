unit_tests += {
  'hotspot': {'source': files('hotspot.c'), 'deps': [daemon_dep]},
}
