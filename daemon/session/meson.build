daemon_sources += files(
  'context.c', 'session.c', 'writer.c',
)
