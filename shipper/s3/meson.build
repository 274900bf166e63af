shipper_sources += files('bucket.c', 's3.c', 'spool.c')
