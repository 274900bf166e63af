daemon_sources += files(
  'jit.c', 'jit_map.c', 'jit_process.c', 'modules.c', 'pods.c', 'writer.c', 'written.c',
)
if import('fs').exists('../../capture/ring.h')
  daemon_sources += files('bpf.c', 'kernel.c', 'names.c')
endif
