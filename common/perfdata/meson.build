common_sources += files(
  'chunk.c', 'chunk_encoder.c', 'event_names.c', 'events.c', 'feature.c', 'header.c', 'inflater.c',
  'parse.c', 'record.c', 'recording.c', 'sections.c', 'stream.c', 'swap.c', 'walker.c',
)
