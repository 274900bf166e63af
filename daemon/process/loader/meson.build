daemon_sources += files('child.c', 'loader.c')

loader_sandbox = files('sandbox.c')
perfcomp_loader = executable('perfcomp-loader', 'main.c', loader_sandbox,
  include_directories: daemon_include, dependencies: [unwind_dep, symbols_dep],
  install: true, install_dir: libexecdir)
