"""`python -m mgreduce` is the `mgreduce` command."""

from mgreduce.cli import main

if __name__ == "__main__":
    main(prog_name="mgreduce")
