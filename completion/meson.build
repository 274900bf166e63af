bash_completions = get_option('datadir') / 'bash-completion/completions'
install_data('perfctl.bash', rename: 'perfctl', install_dir: bash_completions)
foreach program : ['perfcompd', 'perfcomp-ship']
  install_symlink(program, pointing_to: 'perfctl', install_dir: bash_completions)
endforeach

install_data('_perfctl', install_dir: get_option('datadir') / 'zsh/site-functions')
