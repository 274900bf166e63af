built_in = configuration_data()
foreach name, file : {'DAEMON': 'io.perfcomp.Daemon', 'SERVICE': 'org.varlink.service'}
  text = import('fs').read(file + '.varlink')
  built_in.set_quoted(name + '_DESCRIPTION', text.replace('\n', '\\n'))
endforeach
configure_file(output: 'built_in.h', configuration: built_in)

daemon_deps += dependency('libcap', version: '>= 2.43')
daemon_sources += files(
  'access.c',
  'changes.c',
  'chores.c',
  'configuration.c',
  'connection.c',
  'cost.c',
  'daemon.c',
  'dispatch.c',
  'intent.c',
  'listener.c',
  'loop.c',
  'privileges.c',
  'questions.c',
  'registry.c',
  'server.c',
  'service.c',
  'slot.c',
  'status.c',
)
