configure_file(output: 'config.h', configuration: config)
common_include = include_directories('.')

# Lowest layer first: a folder may use only those above it in this list.
subdir('base')
subdir('perfdata')
subdir('perfdata/reader')
subdir('store')
subdir('elf')
subdir('unwind')
subdir('symbols')
subdir('control')
