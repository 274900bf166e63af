common_sources += files(
  'build.c', 'cfi.c', 'glibc.c', 'go.c', 'infer.c', 'table.c', 'walk.c',
  'aarch64/cfi.c', 'aarch64/flow.c', 'aarch64/glibc.c', 'aarch64/go.c', 'aarch64/infer.c',
  'aarch64/instruction.c', 'aarch64/step.c',
  'x86_64/cfi.c', 'x86_64/glibc.c', 'x86_64/go.c', 'x86_64/infer.c', 'x86_64/instruction.c',
  'x86_64/step.c',
)
