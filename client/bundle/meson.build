client_sources += files('unpack.c', 'write.c')
client_deps += dependency('libarchive', version: '>= 3.4')
