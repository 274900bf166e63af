common_sources += files('block.c', 'column.c', 'field.c', 'parity.c', 'stack_tree.c')
