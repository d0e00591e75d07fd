#!/bin/sh
# The demo job on a cluster: uploads the digits to the store, submits the job file as it is, and shows the results.
set -eu

python - <<'PYTHON'
import os

from pyarrow import fs

store = fs.S3FileSystem(endpoint_override=os.environ["AWS_ENDPOINT_URL"], allow_bucket_creation=True)
store.create_dir("demo")
fs.copy_files("configs/digits/data", "demo/digits", fs.LocalFileSystem(), store)
PYTHON
batchinfer submit configs/digits.yaml --input s3://demo/digits --output s3://demo/out --wait "$@"
python configs/digits/show.py s3://demo/out
