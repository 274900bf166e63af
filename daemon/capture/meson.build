daemon_sources += files(
  'builder.c', 'cpu_event.c', 'crew.c', 'losses.c', 'plan.c', 'ring.c', 'sample.c', 'selector.c',
  'translator.c', 'user_stack.c', 'waiting_room.c', 'worker.c',
)
