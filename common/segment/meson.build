common_sources += files(
  'archive.c', 'description.c', 'gap.c', 'layout.c', 'pipe.c', 'redact.c', 'segment.c',
  'segment_writer.c', 'window.c',
)
