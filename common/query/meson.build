common_sources += files(
  'builder.c', 'caller_sums.c', 'counter.c', 'duplicates.c', 'estimate.c', 'event_set.c',
  'exposure.c', 'filter.c', 'inputs.c', 'packed_samples.c', 'packed_stacks.c', 'partial_profile.c',
  'plan.c', 'profile.c', 'query.c', 'scan.c', 'wait_choice.c', 'wait_claims.c', 'wait_sites.c',
)
