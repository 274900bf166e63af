unit_tests += {
  'jit-names': {'source': files('jit.c'), 'deps': [daemon_dep]},
  'kernel-modules': {'source': files('modules.c'), 'deps': [daemon_dep],
    'link_args': ['-Wl,--wrap=open64']},
}
