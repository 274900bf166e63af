fuzz_targets += {
  'archive': {'source': files('archive.c'), 'deps': [common_dep]},
  'bundle': {'source': files('bundle.c'), 'deps': [common_dep]},
  'configuration': {'source': files('configuration.c'), 'deps': [daemon_dep]},
  'hotspot': {'source': files('hotspot.c'), 'deps': [daemon_dep]},
  'interpreters': {'source': files('interpreters.c'), 'deps': [daemon_dep]},
  'inlines': {'source': files('inlines.c'), 'deps': [common_dep]},
  'name-lists': {'source': files('name_lists.c'), 'deps': [daemon_dep]},
  'reader': {'source': files('reader.c'), 'deps': [common_dep]},
  'segment': {'source': files('segment.c'), 'deps': [common_dep]},
  'socket': {'source': files('socket.c'), 'deps': [daemon_dep]},
  'symbols': {'source': files('symbols.c'), 'deps': [common_dep]},
  'unwind-elf': {'source': files('unwind-elf.c'), 'deps': [common_dep]},
  'unwind-stack': {'source': files('unwind-stack.c'), 'deps': [common_dep]},
  'v8': {'source': files('v8.c'), 'deps': [daemon_dep]},
}

if have_ship
  fuzz_targets += {
    'shipper-files': {'source': files('shipper_files.c'), 'deps': [shipper_dep]},
    'shipper-replies': {'source': files('shipper_replies.c'), 'deps': [shipper_dep]},
  }
endif
