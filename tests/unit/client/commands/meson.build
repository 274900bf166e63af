unit_tests += {
  'diagnosis': {'source': files('diagnosis.c'), 'deps': [client_dep]},
}
