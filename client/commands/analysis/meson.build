client_sources += files(
  'analysis.c', 'diff.c', 'export.c', 'flame.c', 'listing_flags.c', 'report.c', 'result.c',
  'screen.c', 'subject.c', 'timeline.c', 'top.c',
)
