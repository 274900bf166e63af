unit_tests += {
  'flags': {'source': files('flags.c'), 'deps': [control_dep]},
  'settings': {'source': files('settings.c'), 'deps': [control_dep]},
  'diagnosis': {'source': files('diagnosis.c'), 'deps': [client_dep]},
}

fuzz_targets += {
  'configuration': {'source': files('../../fuzz/configuration.c'), 'deps': [daemon_dep]},
  'socket': {'source': files('../../fuzz/socket.c'), 'deps': [daemon_dep]},
}
