common_sources += files(
  'chunk.c', 'event_names.c', 'events.c', 'feature.c', 'parse.c', 'record.c', 'recording.c',
  'stream.c', 'swap.c', 'walker.c',
)
