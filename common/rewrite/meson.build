common_sources += files(
  'rewrite.c',
)
