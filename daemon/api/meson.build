built_in = configuration_data()
foreach name, file : {'DAEMON': 'io.perfcomp.Daemon', 'SERVICE': 'org.varlink.service'}
  text = import('fs').read(file + '.varlink')
  built_in.set_quoted(name + '_DESCRIPTION', text.replace('\n', '\\n'))
endforeach
configure_file(output: 'built_in.h', configuration: built_in)

daemon_sources += files('connection.c', 'daemon.c', 'server.c')
