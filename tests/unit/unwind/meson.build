unit_tests += {
  'unwind-elf-file': {'source': files('elf_file.c'), 'deps': [unwind_dep]},
  'unwind-table': {'source': files('table.c'), 'deps': [unwind_dep]},
  'unwind-walk': {'source': files('walk.c'), 'deps': [unwind_dep]},
}
test_programs += {'unwind-table-cost': {'source': files('table_cost.c'), 'deps': [unwind_dep]}}
fuzz_targets += {
  'unwind-elf': {'source': files('../../fuzz/unwind-elf.c'), 'deps': [unwind_dep]},
  'unwind-stack': {'source': files('../../fuzz/unwind-stack.c'), 'deps': [unwind_dep]},
}

# These unwind the machine's own binaries.
if host_machine.cpu_family() == 'x86_64'
  # The empty header makes `meson test` build the program first.
  loader_program_dep = declare_dependency(
    compile_args: '-DLOADER_PATH="@0@"'.format(perfcomp_loader.full_path()),
    sources: custom_target('loader-built', output: 'loader_built.h', command: 'true', capture: true,
      depends: perfcomp_loader))

  unit_tests += {
    'unwind-inference': {'source': files('inference.c'), 'deps': [unwind_dep]},
    'loader': {'source': [files('loader.c'), loader_sandbox],
               'deps': [daemon_dep, loader_program_dep], 'suite': 'threads'},
  }
  test_programs += {
    'unwind-compare': {'source': files('compare.c', 'sampler.c', 'space.c'), 'deps': [unwind_dep]},
    'unwind-single-step': {'source': files('single_step.c', 'space.c'), 'deps': [unwind_dep]},
  }
endif
