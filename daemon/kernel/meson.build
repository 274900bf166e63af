daemon_sources += files(
  'bpf_image.c', 'cgroups.c', 'cpu_event.c', 'host_watch.c', 'kernel_text.c', 'loop.c',
  'privileges.c', 'ring.c', 'side_band.c', 'timed_call.c', 'wait_probe.c',
)
bpf_images += {'wait_probe': files('wait_probe.bpf.c')}
