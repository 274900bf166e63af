daemon_sources += files(
  'chores.c', 'extras.c', 'keeper.c', 'retention.c', 'room.c', 'series.c', 'shelf.c', 'usage.c',
)
