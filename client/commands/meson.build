client_sources += files(
  'analysis.c', 'command.c', 'convert.c', 'diff.c', 'doctor.c', 'export.c', 'flame.c', 'list.c',
  'metrics.c', 'reload.c', 'report.c', 'selection_flags.c', 'serve.c',
  'session.c', 'snapshot.c', 'status.c',
  'timeline.c', 'top.c', 'trigger.c', 'verify.c', 'why.c',
)
