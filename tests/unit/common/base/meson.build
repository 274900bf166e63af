unit_tests += {
  'containers': {'source': files('containers.c'), 'deps': [common_dep]},
  'files': {'source': files('files.c'), 'deps': [common_dep]},
  'text': {'source': files('text.c'), 'deps': [common_dep]},
  'work_queue': {'source': files('work_queue.c'), 'deps': [common_dep]},
}
