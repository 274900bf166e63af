client_sources += files('scratch_folder.c', 'unpack.c', 'write.c')
client_deps += dependency('libarchive', version: '>= 3.4')
