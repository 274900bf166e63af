client_sources += files(
  'commands.c', 'exposition.c', 'metrics.c', 'shipping.c', 'survey.c', 'trigger.c',
)
