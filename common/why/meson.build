common_sources += files('change.c', 'explanation.c', 'observations.c', 'why.c')
