daemon_sources += files('mappings.c', 'moved_text.c', 'process_table.c', 'procfs.c', 'tracker.c')
