cmocka_dep = dependency('cmocka', required: get_option('tests'))

# Each folder appends {'source': files(…), 'deps': […]} entries, by name, to these.
unit_tests = {}
test_programs = {}
fuzz_targets = {}

if cmocka_dep.found()
  unit_include = include_directories('unit')
  # common/store comes first, because others use its synthetic store.
  foreach folder : [
    'common/store', 'client/commands', 'client/views', 'common/archive', 'common/base',
    'common/config', 'common/elf',
    'common/input', 'common/perfdata', 'common/query', 'common/segment', 'common/symbols',
    'common/unwind', 'common/why', 'daemon/binaries', 'daemon/disk', 'daemon/kernel', 'daemon/names',
    'daemon/processes', 'daemon/runtimes',
    'daemon/sampling', 'daemon/triggers', 'shipper',
  ]
    subdir('unit' / folder)
  endforeach

  foreach name, spec : unit_tests
    program = executable('test-' + name, spec['source'], dependencies: [cmocka_dep, spec['deps']],
      include_directories: unit_include,
      link_args: spec.get('link_args', []))
    test(name, program, suite: spec.get('suite', 'unit'), timeout: 300)
  endforeach

  foreach name, spec : test_programs
    executable(name, spec['source'], dependencies: spec['deps'], include_directories: unit_include,
      link_args: spec.get('link_args', []))
  endforeach
endif

if get_option('fuzz')
  subdir('fuzz')
  foreach name, spec : fuzz_targets
    executable('fuzz-' + name, spec['source'], dependencies: spec['deps'],
      link_args: '-fsanitize=fuzzer')
  endforeach
endif
