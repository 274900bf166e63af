cmocka_dep = dependency('cmocka', required: get_option('tests'))

# Each folder appends {'source': files(…), 'deps': […]} entries, by name, to these.
unit_tests = {}
test_programs = {}
fuzz_targets = {}

if cmocka_dep.found()
  foreach area : ['base', 'capture', 'control', 'fleet', 'query', 'render', 'store', 'symbols',
                  'unwind']
    subdir('unit' / area)
  endforeach

  foreach name, spec : unit_tests
    program = executable('test-' + name, spec['source'], dependencies: [cmocka_dep, spec['deps']],
      include_directories: 'unit',
      link_args: spec.get('link_args', []))
    test(name, program, suite: spec.get('suite', 'unit'), timeout: 300)
  endforeach

  foreach name, spec : test_programs
    executable(name, spec['source'], dependencies: spec['deps'], include_directories: 'unit',
      link_args: spec.get('link_args', []))
  endforeach
endif

if get_option('fuzz')
  foreach name, spec : fuzz_targets
    executable('fuzz-' + name, spec['source'], dependencies: spec['deps'],
      link_args: '-fsanitize=fuzzer')
  endforeach
endif
