unit_tests += {
  'chunk': {'source': files('chunk.c'),
    'deps': [common_dep], 'link_args': ['-Wl,--wrap=ZSTD_compress2']},
  'wait': {'source': files('wait.c'), 'deps': [common_dep]},
}
