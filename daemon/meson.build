daemon_include = include_directories('.')
daemon_sources = files('memory_limit.c', 'recorder.c', 'rounds.c', 'session.c')
daemon_deps = [store_dep, unwind_dep, symbols_dep, control_dep, systemd_dep, libevent_dep]

subdir('capture')
subdir('process')
subdir('process/loader')
subdir('process/names')
subdir('storage')
subdir('storage/keeper')
subdir('trigger')
subdir('control')

daemon_dep = declare_dependency(
  link_with: static_library('daemon', daemon_sources,
    include_directories: daemon_include, dependencies: daemon_deps),
  include_directories: daemon_include,
  dependencies: daemon_deps,
)

perfcompd = executable('perfcompd', 'main.c',
  dependencies: daemon_dep, install: true, install_dir: sbindir)
