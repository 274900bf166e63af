elf_deps = [base_dep, libelf_dep, libdw_dep, zstd_dep]
elf_dep = declare_dependency(
  link_with: static_library('elffile', files('elf.c', 'frames.c', 'go.c'),
    # Our elf.h must not hide the system's.
    implicit_include_directories: false, dependencies: elf_deps),
  dependencies: elf_deps,
)
