# Lowest layer first.
client_sources = []
subdir('views')
subdir('web')
subdir('commands')

client_dep = declare_dependency(
  link_with: static_library('client', client_sources, dependencies: common_dep),
  include_directories: '.',
  dependencies: common_dep,
)

perfctl = executable('perfctl', 'main.c', dependencies: client_dep, install: true)
