daemon_sources += files('session.c', 'writer.c')
