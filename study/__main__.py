"""`sgd-study COMMAND` is `python -m study.COMMAND`."""

import argparse
import importlib

COMMANDS = ("launch", "status", "dashboard", "report", "compare", "retrain", "export", "copy", "delete")


def main() -> None:
    parser = argparse.ArgumentParser("sgd-study", description="Hyperparameter studies of SGD-SA and SGD-G2.")
    parser.add_argument("command", metavar="COMMAND", help=", ".join(COMMANDS))
    parser.add_argument("options", nargs=argparse.REMAINDER, help="see sgd-study COMMAND --help")
    parsed, before = parser.parse_known_args()
    if before or parsed.command not in COMMANDS:  # what was typed is not echoed, since it may hold a password
        parser.error(f"the first word must be one of {', '.join(COMMANDS)}. Options follow it.")
    importlib.import_module(f"study.{parsed.command}").main(parsed.options)


if __name__ == "__main__":
    main()
