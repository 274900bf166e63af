# Lowest layer first.
client_sources = []
subdir('views')
subdir('web')
subdir('commands')

client_deps = [common_dep, dependency('libevent_extra', version: '>= 2.1'), libevent_dep]
client_dep = declare_dependency(
  link_with: static_library('client', client_sources, dependencies: client_deps),
  include_directories: '.',
  dependencies: client_deps,
)

perfctl = executable('perfctl', 'main.c', dependencies: client_dep, install: true)
