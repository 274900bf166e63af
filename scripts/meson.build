custom_target('layers',
  command: [find_program('check-layers'), '@OUTPUT@', '@DEPFILE@'],
  output: 'layers.checked',
  depfile: 'layers.d',
  build_by_default: true,
)
