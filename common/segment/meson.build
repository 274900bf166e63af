common_sources += files(
  'description.c', 'description_host.c', 'features.c', 'gap.c', 'head.c', 'index.c', 'machine_id.c',
  'pipe.c', 'redact.c', 'scan.c', 'segment.c', 'segment_writer.c', 'window.c',
)
