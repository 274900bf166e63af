test_programs += {
  'unwind-table-cost': {'source': files('table_cost.c'), 'deps': [common_dep]},
}
unit_tests += {
  'unwind-aarch64': {'source': files('aarch64.c'), 'deps': [common_dep]},
  'unwind-table': {'source': files('table.c'), 'deps': [common_dep]},
  'unwind-walk': {'source': files('walk.c'), 'deps': [common_dep]},
}

# These unwind the machine's own binaries.
if host_machine.cpu_family() in ['x86_64', 'aarch64']
  test_programs += {
    'unwind-compare': {'source': files('compare.c', 'sampler.c', 'space.c'), 'deps': [common_dep]},
    'unwind-single-step': {'source': files('single_step.c', 'space.c'), 'deps': [common_dep]},
  }
endif

# These unwind the machine's own binaries.
if host_machine.cpu_family() == 'x86_64'
  unit_tests += {
    'unwind-inference': {'source': files('inference.c'), 'deps': [common_dep]},
  }
endif
