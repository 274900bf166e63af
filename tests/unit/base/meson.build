unit_tests += {
  'containers': {'source': files('containers.c'), 'deps': [base_dep]},
  'files': {'source': files('files.c'), 'deps': [base_dep]},
  'text': {'source': files('text.c'), 'deps': [base_dep]},
}
