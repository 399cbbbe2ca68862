"""`sgd-study COMMAND` is `python -m study.COMMAND`."""

import argparse
import importlib

COMMANDS = ("launch", "status", "dashboard", "report", "compare", "retrain", "export")


def main() -> None:
    parser = argparse.ArgumentParser("sgd-study", description="Hyperparameter studies of SGD-SA and SGD-G2.")
    parser.add_argument("command", choices=COMMANDS)
    parser.add_argument("options", nargs=argparse.REMAINDER, help="see sgd-study COMMAND --help")
    parsed = parser.parse_args()
    importlib.import_module(f"study.{parsed.command}").main(parsed.options)


if __name__ == "__main__":
    main()
