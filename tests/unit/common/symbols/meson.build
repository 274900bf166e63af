test_programs += {
  'symbols-tool': {'source': files('tool.c'), 'deps': [common_dep]},
}
unit_tests += {
  'symbol-collector': {'source': files('collector.c'), 'deps': [common_dep]},
  'symbol-parsers': {'source': files('parsers.c'), 'deps': [common_dep]},
}
