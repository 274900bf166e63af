project('perfcomp', 'c',
  version: '0.2.0',
  license: 'Apache-2.0',
  meson_version: '>= 1.0',
  default_options: ['c_std=gnu11', 'warning_level=2', 'buildtype=debugoptimized'],
)

cc = meson.get_compiler('c')
if not cc.compiles('''#include <features.h>
                      #if !__GLIBC_PREREQ(2, 34)
                      #error
                      #endif''', name: 'glibc 2.34 or later')
  error('glibc 2.34 or later is needed: build on a newer distribution')
endif
add_project_arguments(
  '-D_GNU_SOURCE', '-D_FILE_OFFSET_BITS=64',
  '-Wconversion', '-Wshadow', '-Wformat=2', '-Wstrict-prototypes', '-Wmissing-prototypes', '-Wvla',
  '-ffunction-sections', '-fdata-sections',
  language: 'c',
)
# With meson's --as-needed, a program then loads only the libraries that it calls.
add_project_link_arguments('-Wl,--gc-sections', language: 'c')

zstd_dep = dependency('libzstd', version: '>= 1.4.0', required: false)
if not zstd_dep.found()
  error('libzstd 1.4.0 or later is needed: install libzstd-dev, or name the folder that holds',
        'libzstd.pc with -Dpkg_config_path=DIR')
endif
systemd_dep = dependency('libsystemd')
libevent_dep = dependency('libevent_core', version: '>= 2.1')
zlib_dep = dependency('zlib')
protoc_command = [
  find_program('protoc-c'), '--proto_path=@CURRENT_SOURCE_DIR@', '--c_out=@OUTDIR@', '@INPUT@',
]

prefix = get_option('prefix')
bindir = prefix / get_option('bindir')
sbindir = prefix / get_option('sbindir')
libexecdir = prefix / get_option('libexecdir') / 'perfcomp'
confdir = prefix / get_option('sysconfdir') / 'perfcomp'

config = configuration_data()
config.set_quoted('PERFCOMP_VERSION', meson.project_version())
config.set_quoted('PERFCOMP_LIBEXECDIR', libexecdir)
config.set_quoted('PERFCOMP_CONFDIR', confdir)

# Each program sees common/ and its own folder only.
subdir('common')
subdir('daemon')
subdir('loader')
subdir('client')
subdir('shipper')
subdir('systemd')
subdir('conf')
subdir('scripts')
subdir('completion')
subdir('docs/man')
subdir('tests')
