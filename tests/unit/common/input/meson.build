unit_tests += {
  'address-map': {'source': files('address_map.c'), 'deps': [common_dep]},
}
