unit_tests += {
  'unwind-elf-file': {'source': files('elf_file.c'), 'deps': [common_dep]},
}
