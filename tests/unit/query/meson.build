unit_tests += {
  'moment': {'source': files('moment.c'), 'deps': [client_dep]},
  'filter': {'source': files('filter.c'), 'deps': [client_dep]},
  'layers': {'source': files('layers.c'), 'deps': [client_dep]},
  'progress': {'source': files('progress.c'), 'deps': [client_dep]},
  'query': {'source': files('query.c', '../store/synthetic.c'), 'deps': [client_dep],
            'suite': 'threads'},
}
fuzz_targets += {'reader': {'source': files('../../fuzz/reader.c'), 'deps': [client_dep]}}
