daemon_sources += files('configuration.c', 'desired_state.c', 'registry.c', 'service.c', 'status.c')
