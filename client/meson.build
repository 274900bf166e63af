client_include = include_directories('.')
client_sources = []
client_deps = [store_dep, unwind_dep, symbols_dep, control_dep]

subdir('query')
subdir('render')
subdir('bundle')
subdir('commands')
subdir('commands/control')
subdir('commands/store')
subdir('commands/analysis')
subdir('commands/convert')
subdir('commands/fleet')

client_dep = declare_dependency(
  link_with: static_library('client', client_sources,
    include_directories: client_include, dependencies: client_deps),
  include_directories: client_include,
  dependencies: client_deps,
)

perfctl = executable('perfctl', 'main.c', dependencies: client_dep, install: true)

subdir('ship')
