control_dep = declare_dependency(
  link_with: static_library('control',
    'client.c', 'conf.c', 'event.c', 'flags.c', 'help.c', 'kernel.c', 'setting_type.c',
    'settings.c', 'varlink.c',
    dependencies: base_dep),
  dependencies: base_dep,
)
