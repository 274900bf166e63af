daemon_sources += files(
  'archive.c', 'clerk.c', 'docket.c', 'gauge.c', 'incident.c', 'rule.c', 'trigger.c', 'watch.c',
)
