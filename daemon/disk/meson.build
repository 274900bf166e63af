daemon_sources += files(
  'boots.c', 'disk_manager.c', 'incident_dir.c', 'needed_symbols.c', 'retention.c',
  'segment_sink.c', 'session_dir.c', 'space.c', 'store_lock.c', 'trim_log.c',
)
