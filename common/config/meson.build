common_sources += files('conf.c', 'flags.c', 'help.c', 'moment.c', 'setting_type.c', 'settings.c')
