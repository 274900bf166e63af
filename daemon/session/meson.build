daemon_sources += files('blame.c', 'context.c', 'recorder.c', 'rounds.c', 'session.c', 'writer.c')
