client_sources += files(
  'commands.c',
  'diagnosis.c',
  'doctor.c',
  'reload.c',
  'session.c',
  'status.c',
)
