unit_tests += {'trigger': {'source': files('trigger.c'), 'deps': [daemon_dep]}}

if have_ship
  unit_tests += {
    'ledger': {'source': files('ledger.c'), 'deps': [ship_dep]},
    'ship': {'source': files('ship.c'), 'deps': [ship_dep, zlib_dep]},
  }
  fuzz_targets += {
    'shipper-files': {'source': files('../../fuzz/shipper_files.c'), 'deps': [ship_dep]},
    'shipper-replies': {'source': files('../../fuzz/shipper_replies.c'), 'deps': [ship_dep]},
  }
endif
