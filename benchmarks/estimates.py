"""What `launch --dry-run` foretells, beside the launch itself."""

import re
import tempfile

from benchmarks.harness import arguments, hardware, measure, print_row, python, table

FASHION = ("--dataset", "fashion-mnist")
CASES = {
    "digits, the default": (),
    "digits, `adam`, unpruned": ("--optimizer", "adam", "--n-trials", 100, "--pruner", "none", "--compile", "off"),
    "Fashion-MNIST `mlp`, 16 trials of 3 epochs": (*FASHION, "--n-trials", 16, "--epochs", 3),
    "Fashion-MNIST `cnn`, 2 trials of 2 epochs": (*FASHION, "--model", "cnn", "--n-trials", 2, "--epochs", 2),
    "digits `vgg16`, 4 trials of 4 epochs": ("--model", "vgg16", "--width", 16, "--n-trials", 4, "--epochs", 4),
}


def main():
    args = arguments(__doc__).parse_args()
    print(hardware())
    table([["Launch", "Seconds: foretold / real", "GB: foretold / real"]])
    for name, flags in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            data = ("--data-dir", args.data_dir) if "fashion-mnist" in flags else ()
            launch = python("study.launch", *flags, *data, "--storage", f"sqlite:///{folder}/study.db")
            output = measure([*launch, "--dry-run"]).output
            hours, minutes, seconds, memory = re.search(r"Estimate (\d+):(\d+):(\d+), ([\d.]+) GB", output).groups()
            real, foretold = measure(launch), 3600 * int(hours) + 60 * int(minutes) + int(seconds)
        print_row([name, f"{foretold} / {real.seconds:.1f}", f"{memory} / {real.peak_mb / 1000:.2f}"])


if __name__ == "__main__":
    main()
