client_sources += files(
  'breakdown.c', 'diff.c', 'figures.c', 'grouping.c', 'listing.c', 'progress_line.c', 'report.c',
  'screen.c', 'summary.c', 'table.c', 'terminal.c', 'timeline.c',
)
