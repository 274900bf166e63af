common_sources += files(
  'build.c', 'cfi.c', 'glibc_x86_64.c', 'infer_x86_64.c', 'instruction_x86_64.c', 'table.c', 'unwind.c',
)
