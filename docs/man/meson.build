scdoc = find_program('scdoc', native: true, required: get_option('man'))
if not scdoc.found()
  subdir_done()
endif

pages = ['perfctl.1', 'perfcompd.8', 'perfcompd.conf.5']
if have_ship
  pages += 'perfcomp-ship.8'
endif

foreach page : pages
  source = configure_file(input: page + '.scd', output: page + '.scd',
    configuration: {'VERSION': meson.project_version()})
  custom_target(page, input: source, output: page, command: scdoc, feed: true, capture: true,
    install: true, install_dir: get_option('mandir') / 'man' + page.split('.')[-1])
endforeach
