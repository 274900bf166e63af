store_sources = files(
  'catalog.c', 'catalog_gaps.c', 'description.c', 'description_host.c', 'features.c', 'gap.c',
  'head.c', 'index.c', 'join.c', 'late_names.c', 'machine_id.c', 'pipe.c', 'redact.c', 'repair.c',
  'scan.c', 'segment.c', 'segment_name.c', 'segment_writer.c', 'snapshot.c', 'trims.c',
  'verify.c', 'window.c',
)
store_deps = [reader_dep, md_dep, systemd_dep]
store_dep = declare_dependency(
  link_with: static_library('store', store_sources, dependencies: store_deps),
  dependencies: store_deps,
)
