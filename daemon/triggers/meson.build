daemon_sources += files(
  'gauge.c', 'incident.c', 'incident_file.c', 'incident_saver.c', 'pending_incidents.c', 'rule.c',
  'trigger.c', 'watch.c',
)
