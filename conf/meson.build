# Not install_data(): installing again must leave an edited configuration alone.
foreach name : have_ship ? ['perfcompd.conf', 'ship.conf'] : ['perfcompd.conf']
  meson.add_install_script(find_program('sh'), '-c',
    'test -e "$DESTDIR$2" || install -D -m 644 "$1" "$DESTDIR$2"', 'sh',
    files(name), confdir / name,
  )
endforeach

install_data('examples/alerts.yml', 'examples/triggers.conf',
  install_dir: get_option('datadir') / 'doc/perfcomp/examples')
