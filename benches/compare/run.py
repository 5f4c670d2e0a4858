#!/usr/bin/env python3
from harness import cli
from harness.compare.main import main

if __name__ == "__main__":
    cli.enter(main)
