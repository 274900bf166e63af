loader_dep = declare_dependency(
  link_with: static_library('loader', 'sandbox.c', dependencies: common_dep),
  include_directories: '.',
  dependencies: common_dep,
)

perfcomp_loader = executable('perfcomp-loader', 'main.c', 'packing.c',
  dependencies: loader_dep, install: true, install_dir: libexecdir)
