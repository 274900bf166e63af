test_programs += {'unwind-table-cost': {'source': files('table_cost.c'), 'deps': [unwind_dep]}}

if host_machine.cpu_family() == 'x86_64'
  test_programs += {
    'unwind-compare': {'source': files('compare.c', 'sampler.c', 'space.c'), 'deps': [unwind_dep]},
    'unwind-single-step': {'source': files('single_step.c', 'space.c'), 'deps': [unwind_dep]},
  }
endif
