shipper_sources += files(
  'bucket.c', 'bucket_key.c', 'bucket_scan.c', 'checksum.c', 's3.c', 'spool.c',
)
