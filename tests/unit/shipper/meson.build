if have_ship
  unit_tests += {
    'ship': {'source': files('ship.c'), 'deps': [shipper_dep]},
    'upload-log': {'source': files('upload_log.c'), 'deps': [shipper_dep]},
  }
endif
