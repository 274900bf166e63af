unit_tests += {
  'hotspot': {'source': files('hotspot.c'), 'deps': [daemon_dep]},
  'v8': {'source': files('v8.c'), 'deps': [daemon_dep]},
}
