common_sources += files(
  'rewrite.c', 'scratch.c',
)
