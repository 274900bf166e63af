daemon_sources += files(
  'bpf.c', 'jit.c', 'jit_map.c', 'jit_process.c', 'jit_verdicts.c', 'kernel.c', 'kernel_places.c',
  'modules.c', 'names.c', 'pods.c', 'writer.c', 'written.c',
)
