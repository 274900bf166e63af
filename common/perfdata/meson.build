perfdata_deps = [base_dep, zstd_dep]
perfdata_dep = declare_dependency(
  link_with: static_library('perfdata',
    files('chunk.c', 'chunk_encoder.c', 'feature.c', 'record.c'), dependencies: perfdata_deps),
  dependencies: perfdata_deps,
)
