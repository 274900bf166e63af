synthetic_dep = declare_dependency(
  link_with: static_library('synthetic', 'synthetic.c', dependencies: store_dep),
  dependencies: store_dep,
)

injected_calls = []
foreach call : ['pwrite64', 'fdatasync', 'fsync', 'ftruncate64', 'unlink', 'renameat', 'renameat2',
                'linkat', 'malloc', 'calloc', 'realloc', 'reallocarray']
  injected_calls += '-Wl,--wrap=' + call
endforeach

unit_tests += {
  'chunk': {'source': files('chunk.c'), 'deps': [perfdata_dep],
            'link_args': ['-Wl,--wrap=ZSTD_compress2']},
  'segment': {'source': files('segment.c'), 'deps': [synthetic_dep]},
  'segment-names': {'source': files('names.c'), 'deps': [synthetic_dep]},
  'late-names': {'source': files('late_names.c'), 'deps': [synthetic_dep]},
  'store-history': {'source': files('history.c'), 'deps': [synthetic_dep]},
  'window-load': {'source': files('window_load.c'), 'deps': [synthetic_dep, daemon_dep]},
  'retention': {'source': files('retention.c'), 'deps': [daemon_dep]},
  'keeper': {'source': files('keeper.c'), 'deps': [synthetic_dep, daemon_dep], 'suite': 'threads'},
}
test_programs += {
  'make-store': {'source': files('make_store.c'), 'deps': [synthetic_dep]},
  'store-faults': {'source': files('faults.c', 'injection.c'), 'deps': [synthetic_dep, daemon_dep],
                   'link_args': injected_calls},
}
fuzz_targets += {'segment': {'source': files('../../fuzz/segment.c'), 'deps': [store_dep]}}
