daemon_sources += files(
  'configuration.c', 'desired_state.c', 'loop.c', 'managed_session.c', 'registry.c',
  'service.c', 'status.c',
)
