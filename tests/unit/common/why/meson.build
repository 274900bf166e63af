unit_tests += {
  'change': {'source': files('change.c'), 'deps': [common_dep]},
}
