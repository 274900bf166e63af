unit_tests += {
  'jit-names': {'source': files('jit.c'), 'deps': [daemon_dep]},
}
