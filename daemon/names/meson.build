daemon_sources += files(
  'bpf.c', 'jit.c', 'jit_map.c', 'kernel.c', 'modules.c', 'name_records.c', 'names.c',
)
