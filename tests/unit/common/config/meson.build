unit_tests += {
  'flags': {'source': files('flags.c'), 'deps': [common_dep]},
  'moment': {'source': files('moment.c'), 'deps': [common_dep]},
  'settings': {'source': files('settings.c'), 'deps': [common_dep]},
}
