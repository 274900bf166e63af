base_deps = [threads_dep, json_dep, xxhash_dep, math_dep]
base_sources = files(
  'alloc.c', 'array.c', 'buffer.c', 'build_id.c', 'clock.c', 'cpuset.c', 'error.c', 'file.c',
  'intern.c', 'json.c', 'labels.c', 'log.c', 'map.c', 'output.c', 'text.c', 'thread.c', 'units.c',
)
base_dep = declare_dependency(
  link_with: static_library('base', base_sources,
    include_directories: common_include, dependencies: base_deps),
  include_directories: common_include,
  dependencies: base_deps,
)
