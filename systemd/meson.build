configure_file(
  input: 'perfcompd.service.in',
  output: 'perfcompd.service',
  configuration: {'bindir': bindir, 'sbindir': sbindir},
  install_dir: prefix / 'lib/systemd/system',
)
install_data('perfcomp.sysusers', rename: 'perfcomp.conf', install_dir: prefix / 'lib/sysusers.d')
