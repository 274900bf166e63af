store_dep = declare_dependency(dependencies: [reader_dep])
