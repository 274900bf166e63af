replaced_by_replay = []
foreach call : ['cpu_event_open', 'cpu_event_read', 'cpuset_read', 'ring_begin',
                'description_set_host']
  replaced_by_replay += '-Wl,--wrap=' + call
endforeach

test_programs += {
  'replay': {'source': files('replay.c', 'replay_machine.c', 'replay_tape.c', '../kernel/fake_ring.c'),
    'deps': [daemon_dep], 'link_args': replaced_by_replay},
}
unit_tests += {
  'capture': {'source': files('capture.c'), 'deps': [daemon_dep]},
  'queue': {'source': files('queue.c'), 'deps': [daemon_dep], 'suite': 'threads'},
}
