client_sources += files(
  'figures.c', 'grouping.c', 'listing.c', 'progress_line.c', 'summary.c', 'table.c', 'terminal.c',
  'timeline.c', 'wait_causes.c', 'why.c',
)
