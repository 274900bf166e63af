symbols_dep = declare_dependency(dependencies: [elf_dep])
