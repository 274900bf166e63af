common_sources += files(
  'convert.c', 'filter_segment.c', 'rewrite.c', 'scratch.c', 'unwind_samples.c',
)
