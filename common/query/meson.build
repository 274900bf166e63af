common_sources += files(
  'builder.c', 'counter.c', 'event_set.c', 'exposure.c', 'filter.c', 'inputs.c',
  'partial_profile.c', 'plan.c', 'profile.c', 'profile_tables.c', 'query.c', 'scan.c',
)
