common_sources += files('elf.c', 'frames.c', 'go.c')
