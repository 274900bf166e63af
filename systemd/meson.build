unit_dir = prefix / 'lib/systemd/system'
services = ['perfcompd', 'perfcomp-metrics', 'perfcomp-trigger@']
users = ['perfcomp']
if have_ship
  services += 'perfcomp-ship'
  users += 'perfcomp-ship'
endif

foreach name : services
  configure_file(
    input: name + '.service.in',
    output: name + '.service',
    configuration: {'bindir': bindir, 'sbindir': sbindir},
    install_dir: unit_dir,
  )
endforeach
install_data('perfcomp-metrics.timer', install_dir: unit_dir)

foreach name : users
  install_data(name + '.sysusers', rename: name + '.conf', install_dir: prefix / 'lib/sysusers.d')
endforeach
