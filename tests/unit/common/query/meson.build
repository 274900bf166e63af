unit_tests += {
  'filter': {'source': files('filter.c'), 'deps': [common_dep]},
  'query': {'source': files('query.c'), 'deps': [synthetic_dep], 'suite': 'threads'},
  'wait_choice': {'source': files('wait_choice.c'), 'deps': [common_dep]},
  'waits': {'source': files('waits.c'), 'deps': [synthetic_dep], 'suite': 'threads'},
}
