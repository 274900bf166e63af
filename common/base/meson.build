common_sources += files(
  'alloc.c', 'buffer.c', 'build_id.c', 'clock.c', 'cpuset.c', 'error.c', 'file.c',
  'intern.c', 'json.c', 'kernel_support.c', 'labels.c', 'line_reader.c', 'log.c', 'map.c',
  'output.c', 'progress.c', 'safe_open.c', 'string_list.c', 'text.c', 'thread.c', 'units.c',
  'work_queue.c',
)
