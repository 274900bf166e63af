client_sources += custom_target('flame-page',
  input: 'page/index.html',
  output: 'flame_page.c',
  depend_files: files(
    'page/format.js', 'page/graph.js', 'page/main.js', 'page/paint.js', 'page/panels.js',
    'page/profile.js', 'page/style.css', 'page/timeline.js', 'page/tree.js',
  ),
  command: [find_program('page/embed.py'), '@INPUT@', '@OUTPUT@'],
)

client_sources += files('flame.c')
