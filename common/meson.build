configure_file(output: 'config.h', configuration: config)

debuginfod_dep = dependency('libdebuginfod', required: get_option('debuginfod'))
common_deps = [
  zstd_dep, zlib_dep, systemd_dep,
  dependency('threads'),
  dependency('json-c', version: '>= 0.15', include_type: 'system'),
  dependency('libarchive', version: '>= 3.4'),
  dependency('libdw'),
  dependency('libelf'),
  dependency('libisal'),
  dependency('liblzma'),
  dependency('libmd'),
  dependency('libprotobuf-c'),
  dependency('libxxhash', version: '>= 0.8'),
  debuginfod_dep.partial_dependency(compile_args: true),
  cc.find_library('iberty', has_headers: 'libiberty/demangle.h'),
  cc.find_library('dl', required: false),
  cc.find_library('m'),
]

# Lowest layer first: a folder may use only those above it. scripts/check-layers reads this list.
common_sources = []
subdir('base')
subdir('perfdata')
subdir('archive')
subdir('segment')
subdir('store')
subdir('elf')
subdir('unwind')
subdir('symbols')
subdir('config')
subdir('ipc')
subdir('input')
subdir('query')
subdir('why')
subdir('rewrite')
subdir('export')

common_dep = declare_dependency(
  link_with: static_library('common', common_sources, dependencies: common_deps),
  include_directories: '.',
  dependencies: common_deps,
)
