common_sources += files('conf.c', 'flags.c', 'moment.c', 'settings.c')
