store_sources = files(
  'catalog.c', 'catalog_gaps.c', 'description.c', 'description_host.c', 'features.c', 'gap.c',
  'head.c', 'index.c', 'join.c', 'repair.c', 'scan.c', 'segment.c', 'segment_name.c',
  'segment_writer.c', 'snapshot.c', 'verify.c', 'window.c',
)
store_dep = declare_dependency(
  link_with: static_library('store', store_sources, dependencies: reader_dep),
  dependencies: reader_dep,
)
