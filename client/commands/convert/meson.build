client_sources += files('convert.c')
