daemon_sources += files(
  'batch.c', 'deferred_samples.c', 'losses.c', 'plan.c', 'queue.c', 'runtime_stack.c',
  'sample_encoder.c', 'user_stack.c', 'wait_samples.c', 'wait_worker.c', 'workers.c',
)
