daemon_deps = [common_dep, libevent_dep, dependency('libcap', version: '>= 2.43')]

# Lowest layer first.
daemon_sources = []
subdir('kernel')
subdir('disk')
subdir('binaries')
subdir('names')
subdir('processes')
subdir('runtimes')
subdir('sampling')
subdir('session')
subdir('triggers')
subdir('manager')
subdir('api')

daemon_dep = declare_dependency(
  link_with: static_library('daemon', daemon_sources, dependencies: daemon_deps),
  include_directories: '.',
  dependencies: daemon_deps,
)

perfcompd = executable('perfcompd', 'main.c',
  dependencies: daemon_dep, install: true, install_dir: sbindir)
