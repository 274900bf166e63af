unit_tests += {
  'process-table': {'source': files('process_table.c'), 'deps': [daemon_dep]},
}
