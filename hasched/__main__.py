"""`python -m hasched` is the `hasched` command."""

from hasched.cli import main

if __name__ == "__main__":
    main(prog_name="hasched")
