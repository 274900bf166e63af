client_sources += files('command.c')
