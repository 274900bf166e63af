synthetic_dep = declare_dependency(
  link_with: static_library('synthetic', 'synthetic.c', 'synthetic_waits.c',
    include_directories: unit_include, dependencies: common_dep),
  dependencies: common_dep,
)

test_programs += {
  'make-waits': {'source': files('make_waits.c'), 'deps': [synthetic_dep]},
  'make-store': {'source': files('make_store.c'), 'deps': [synthetic_dep]},
}
unit_tests += {
  'late-names': {'source': files('late_names.c'), 'deps': [synthetic_dep]},
  'segment-names': {'source': files('names.c'), 'deps': [synthetic_dep]},
  'store-history': {'source': files('history.c'), 'deps': [synthetic_dep]},
}
