"""`python train.py CONFIG [key=value ...]` is `stpnt train CONFIG [key=value ...]`."""

import sys

from stpnt_lab.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
