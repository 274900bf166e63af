unit_tests += {
  'ring': {'source': files('ring.c', 'fake_ring.c'), 'deps': [daemon_dep]},
  'timed-call': {'source': files('timed_call.c'), 'deps': [daemon_dep], 'suite': 'threads'},
}
