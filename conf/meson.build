# Not install_data(): installing again must leave an edited configuration alone.
meson.add_install_script(find_program('sh'), '-c',
  'test -e "$DESTDIR$2" || install -D -m 644 "$1" "$DESTDIR$2"', 'sh',
  files('perfcompd.conf'), installed_configuration,
)
