# The empty header makes `meson test` build the program first.
loader_program_dep = declare_dependency(
  compile_args: '-DLOADER_PATH="@0@"'.format(perfcomp_loader.full_path()),
  sources: custom_target('loader-built', output: 'loader_built.h', command: 'true', capture: true,
    depends: perfcomp_loader))

# These unwind the machine's own binaries.
if host_machine.cpu_family() == 'x86_64'
  unit_tests += {
    'loader': {'source': files('loader.c'),
      'deps': [daemon_dep, loader_dep, loader_program_dep], 'suite': 'threads'},
  }
endif
