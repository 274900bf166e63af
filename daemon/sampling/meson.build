daemon_sources += files(
  'batch.c', 'batch_builder.c', 'deferred_samples.c', 'losses.c', 'plan.c', 'queue.c',
  'sample_encoder.c', 'selector.c', 'user_stack.c', 'worker.c', 'workers.c',
)
