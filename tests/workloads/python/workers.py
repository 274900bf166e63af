"""workers.py COUNT SECONDS: forks workers that each use that much CPU time, then says "done"."""

import ast
import difflib
import email.parser
import os
import pprint
import sys
import time


def work(seconds):
    with open(difflib.__file__, "rb") as file:
        text = file.read()
    end = time.process_time() + seconds
    while time.process_time() < end:
        tree = ast.parse(text)
        list(difflib.unified_diff(ast.unparse(tree).split("\n"), text.decode().split("\n")))
        pprint.pformat(vars(email.parser.BytesParser().parsebytes(b"To: a@b\n" * 500)))


reader, writer = os.pipe()
count = int(sys.argv[1])
for _ in range(count):
    if not os.fork():
        work(float(sys.argv[2]))
        os.write(writer, b".")
        sys.stdin.read()
        os._exit(0)
    os.read(reader, 1)
print("done", flush=True)
sys.stdin.read()
