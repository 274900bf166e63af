unit_tests += {
  'trigger': {'source': files('trigger.c'), 'deps': [daemon_dep]},
}
