daemon_sources += files('session.c', 'wait_stream.c', 'writer.c')
