daemon_sources += files(
  'boots.c', 'chores.c', 'disk_manager.c', 'extras.c', 'records.c', 'retention.c', 'room.c',
  'segment_sink.c', 'session_dir.c', 'usage.c',
)
