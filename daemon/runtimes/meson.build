daemon_sources += files(
  'chain.c', 'functions.c', 'loaded_elf.c', 'php.c', 'process.c', 'python.c',
  'readers.c', 'runtimes.c',
)
daemon_sources += files('hotspot.c', 'hotspot_code.c', 'hotspot_layout.c', 'hotspot_methods.c')
daemon_sources += files('../kernel/chain_probe.c')
bpf_images += {'chain_probe': files('../kernel/chain_probe.bpf.c')}
