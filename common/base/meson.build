base_deps = [threads_dep, json_dep, xxhash_dep, math_dep]
base_dep = declare_dependency(include_directories: common_include, dependencies: base_deps)
