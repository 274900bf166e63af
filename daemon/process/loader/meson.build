loader_sources = files('child.c', 'loader.c')
daemon_sources += loader_sources

perfcomp_loader = executable('perfcomp-loader', 'main.c', 'sandbox.c',
  include_directories: daemon_include, dependencies: [unwind_dep, symbols_dep],
  install: true, install_dir: libexecdir)
