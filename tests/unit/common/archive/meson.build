test_programs += {
  'pack-segments': {'source': files('pack_segments.c'), 'deps': [synthetic_dep]},
  'replay-archive': {'source': files('replay_archive.c'), 'deps': [synthetic_dep]},
}
unit_tests += {
  'archive': {'source': files('archive.c'), 'deps': [synthetic_dep]},
  'archive-block': {'source': files('block.c'), 'deps': [common_dep]},
}
