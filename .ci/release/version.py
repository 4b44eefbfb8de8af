#!/usr/bin/env python3
"""Prints the workspace's version, if the given tag names it: .ci/release/version.py v0.2.0"""

import argparse
import sys
import tomllib
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("tag")
tag = parser.parse_args().tag

manifest = tomllib.loads((Path(__file__).resolve().parents[2] / "Cargo.toml").read_text())
version = manifest["workspace"]["package"]["version"]
if tag != f"v{version}":
    sys.exit(f"the tag is {tag}, but the version in Cargo.toml needs v{version}")
print(version)
