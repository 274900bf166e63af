client_sources += files(
  'analysis.c', 'command.c', 'control.c', 'convert.c', 'cut.c', 'diagnosis.c', 'diff.c', 'doctor.c',
  'export.c', 'exposition.c', 'flame.c', 'fleet.c', 'list.c', 'listing_flags.c', 'metrics.c',
  'reload.c', 'report.c', 'result.c', 'screen.c', 'selection_flags.c',
  'session.c', 'snapshot.c', 'status.c', 'store.c',
  'store_usage.c', 'subject.c', 'timeline.c', 'top.c', 'trigger.c', 'verify.c',
)
