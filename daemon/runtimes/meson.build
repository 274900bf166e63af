daemon_sources += files(
  'chain.c', 'functions.c', 'loaded_elf.c', 'php.c', 'process.c', 'python.c',
  'readers.c', 'runtimes.c',
)
daemon_sources += files('hotspot.c', 'hotspot_code.c', 'hotspot_layout.c', 'hotspot_methods.c')
daemon_sources += files(
  'v8.c', 'v8_builtins.c', 'v8_code.c', 'v8_functions.c', 'v8_heap.c', 'v8_isolate.c',
  'v8_layout.c', 'v8_return.c', 'v8_translation.c',
)
daemon_sources += files('../kernel/chain_probe.c')
bpf_images += {'chain_probe': files('../kernel/chain_probe.bpf.c')}
