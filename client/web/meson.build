client_sources += custom_target('flame-page',
  input: 'page/index.html',
  output: 'flame_page.c',
  depend_files: files(
    'page/explorer.js', 'page/format.js', 'page/functions.js', 'page/graph.js', 'page/heatmap.js',
    'page/main.js', 'page/page.js', 'page/paint.js', 'page/panels.js', 'page/profile.js',
    'page/question.js', 'page/search.js', 'page/style.css', 'page/timeline.js', 'page/tree.js',
    'page/findings.js', 'page/view.js',
  ),
  command: [find_program('page/embed.py'), '@INPUT@', '@OUTPUT@'],
)

client_sources += files(
  'chart.c', 'download.c', 'flame.c', 'lines.c', 'routes.c', 'server.c', 'site.c',
)
