injected_calls = []
foreach call : ['pwrite64', 'fdatasync', 'fsync', 'ftruncate64', 'unlink', 'renameat', 'renameat2',
                'linkat', 'malloc', 'calloc', 'realloc', 'reallocarray']
  injected_calls += '-Wl,--wrap=' + call
endforeach

test_programs += {
  'store-faults': {'source': files('faults.c', 'injection.c'),
    'deps': [synthetic_dep, daemon_dep], 'link_args': injected_calls},
}
unit_tests += {
  'disk-manager': {'source': files('disk_manager.c'),
    'deps': [synthetic_dep, daemon_dep], 'suite': 'threads'},
  'packing': {'source': files('packing.c'), 'deps': [daemon_dep]},
  'retention': {'source': files('retention.c'), 'deps': [daemon_dep]},
  'window-load': {'source': files('window_load.c'), 'deps': [synthetic_dep, daemon_dep]},
}
