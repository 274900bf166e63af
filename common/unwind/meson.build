common_sources += files(
  'build.c', 'cfi.c', 'table.c', 'walk.c',
  'x86_64/glibc.c', 'x86_64/infer.c', 'x86_64/instruction.c', 'x86_64/step.c',
)
