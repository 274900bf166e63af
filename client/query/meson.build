client_sources += files(
  'binaries.c', 'builder.c', 'canonical.c', 'census.c', 'chain.c', 'counter.c', 'coverage.c',
  'duplicates.c', 'exposure.c', 'feed.c', 'filter.c', 'history.c', 'history_build.c', 'inputs.c',
  'jit_map.c', 'layers.c', 'moment.c', 'pair_table.c', 'plan.c', 'pool.c', 'problems.c', 'progress.c',
  'query.c', 'recut.c', 'restack.c', 'rewrite.c', 'row_table.c', 'scan.c', 'scratch.c',
  'selection.c', 'source.c', 'stacks.c', 'survey.c', 'tables.c', 'tally.c', 'task.c',
  'transcode.c',
)
