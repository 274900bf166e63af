client_sources += files('commands.c', 'cut.c', 'list.c', 'snapshot.c', 'verify.c')
