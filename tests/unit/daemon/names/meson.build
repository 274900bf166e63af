unit_tests += {
  'bpf-programs': {'source': files('bpf.c', '../kernel/fake_ring.c'), 'deps': [daemon_dep]},
  'jit-names': {'source': files('jit.c'), 'deps': [daemon_dep]},
  'kernel-modules': {'source': files('modules.c'), 'deps': [daemon_dep],
    'link_args': ['-Wl,--wrap=open64']},
}
