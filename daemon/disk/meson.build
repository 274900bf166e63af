daemon_sources += files(
  'boots.c', 'disk_manager.c', 'incident_dir.c', 'needed_symbols.c', 'packer.c', 'packing.c',
  'retention.c', 'segment_sink.c', 'session_dir.c', 'trim_log.c',
)
