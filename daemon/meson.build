libbpf_dep = dependency('libbpf', version: '>= 1.1')
daemon_deps = [common_dep, libevent_dep, libbpf_dep, dependency('libcap', version: '>= 2.43')]

# A folder adds NAME: files('NAME.bpf.c'); kernel/bpf_image.h says what becomes of it.
bpf_images = {}

# Lowest layer first.
daemon_sources = []
subdir('kernel')
subdir('disk')
subdir('binaries')
subdir('names')
subdir('processes')
subdir('runtimes')
subdir('sampling')
subdir('session')
subdir('triggers')
subdir('manager')
subdir('api')

bpf_arch = {'x86_64': 'x86', 'aarch64': 'arm64'}.get(host_machine.cpu_family(), '')
clang = find_program('clang', native: true, version: '>= 14', required: get_option('bpf').require(
  bpf_arch != '', error_message: 'the BPF programs are for x86-64 and aarch64'))
if not clang.found()
  warning('building without BPF programs, so sessions will record no waits; they need clang')
endif
bpf_werror = get_option('werror') ? ['-Werror'] : []
foreach name, source : bpf_images
  object = not clang.found() ? [] : custom_target(input: source, output: name + '.bpf.o',
    depfile: name + '.bpf.d',
    command: [
      clang, '--target=bpfel', '-mcpu=v3', '-std=gnu11', '-O2', '-g', '-ffreestanding',
      '-fno-stack-protector', '-Wall', bpf_werror,
      '-D__TARGET_ARCH_' + bpf_arch, '-I', meson.current_source_dir(),
      '-idirafter', libbpf_dep.get_variable('includedir'),
      '-fdebug-compilation-dir=.', '-fdebug-prefix-map=@0@=.'.format(meson.project_source_root()),
      '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@',
    ])
  daemon_sources += custom_target(output: name + '_image.c',
    command: [find_program('kernel/embed_bpf.py'), '@OUTPUT@', name, object])
endforeach

daemon_dep = declare_dependency(
  link_with: static_library('daemon', daemon_sources, dependencies: daemon_deps),
  include_directories: '.',
  dependencies: daemon_deps,
)

perfcompd = executable('perfcompd', 'main.c',
  dependencies: daemon_dep, install: true, install_dir: sbindir)
