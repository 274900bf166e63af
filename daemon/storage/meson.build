daemon_sources += files(
  'batch.c', 'blame.c', 'context.c', 'queue.c', 'writer.c',
)
