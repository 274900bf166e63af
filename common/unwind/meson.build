unwind_dep = declare_dependency(
  link_with: static_library('unwind',
    files('build.c', 'cfi.c', 'flow.c', 'glibc.c', 'go_rules.c', 'infer.c', 'instruction.c', 'pages.c',
          'rows.c', 'rule_cache.c', 'step_x86_64.c', 'table.c', 'unwind.c'),
    # Our unwind.h must not hide the compiler's.
    implicit_include_directories: false, dependencies: elf_dep),
  dependencies: elf_dep,
)
