daemon_sources += files(
  'chores.c', 'configuration.c', 'desired_state.c', 'loop.c', 'managed_session.c', 'registry.c',
  'service.c', 'status.c',
)
