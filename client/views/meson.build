client_sources += files(
  'breakdown.c', 'buckets.c', 'diff.c', 'figures.c', 'grouping.c', 'listing.c', 'progress_line.c', 'report.c',
  'summary.c', 'table.c', 'terminal.c', 'timeline.c',
)
