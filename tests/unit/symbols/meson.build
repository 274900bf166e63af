test_programs += {'symbols-tool': {'source': files('tool.c'), 'deps': [symbols_dep]}}
