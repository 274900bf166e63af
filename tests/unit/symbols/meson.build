test_programs += {'symbols-tool': {'source': files('tool.c'), 'deps': [symbols_dep]}}

unit_tests += {
  'symbol-parsers': {'source': files('parsers.c'), 'deps': [symbols_dep]},
  'symbol-collector': {'source': files('collector.c'), 'deps': [symbols_dep]},
  'jit-names': {'source': files('jit.c'), 'deps': [daemon_dep]},
}

fuzz_targets += {
  'symbols': {'source': files('../../fuzz/symbols.c'), 'deps': [symbols_dep]},
  'name-lists': {'source': files('../../fuzz/name_lists.c'), 'deps': [daemon_dep]},
  'bundle': {'source': files('../../fuzz/bundle.c'), 'deps': [client_dep]},
}
