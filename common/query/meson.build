common_sources += files(
  'builder.c', 'canonical.c', 'counter.c', 'coverage.c', 'duplicates.c', 'exposure.c', 'feed.c',
  'filter.c', 'inputs.c', 'pair_table.c', 'partial_profile.c', 'plan.c', 'query.c', 'row_table.c',
  'scan.c', 'stacks.c', 'tables.c', 'task.c',
)
