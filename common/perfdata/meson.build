common_sources += files(
  'chunk.c', 'event_names.c', 'events.c', 'parse.c', 'record.c', 'record_reader.c',
  'recording.c', 'runtime_note.c', 'stream.c', 'swap.c', 'wait.c',
)
