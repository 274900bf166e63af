common_sources += files('client.c', 'shipping.c', 'varlink.c')
