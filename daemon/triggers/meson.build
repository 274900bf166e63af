daemon_sources += files('incident.c', 'rule.c', 'trigger.c')
