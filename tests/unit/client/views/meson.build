test_programs += {
  'render-made': {'source': files('render_made.c', 'made_profile.c'), 'deps': [client_dep]},
}
unit_tests += {
  'progress-line': {'source': files('progress_line.c'), 'deps': [client_dep]},
  'render-table': {'source': files('table.c'), 'deps': [client_dep]},
  'render-views': {'source': files('views.c', 'made_profile.c'), 'deps': [client_dep]},
}
