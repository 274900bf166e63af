unit_tests += {
  'process-table': {'source': files('table.c'), 'deps': [daemon_dep]},
}
