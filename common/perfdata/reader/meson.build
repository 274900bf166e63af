reader_dep = declare_dependency(dependencies: [perfdata_dep])
