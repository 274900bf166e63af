daemon_sources += files(
  'boots.c', 'chores.c', 'extras.c', 'keeper.c', 'records.c', 'retention.c', 'room.c', 'series.c',
  'shelf.c', 'usage.c',
)
