"""python -m experiments [NAME ...] [KEY=VALUE ...]

Runs the papers' studies and other experiments, as far as they have not run yet, then draws the
figures and judges the claims. After an interruption, the same command goes on where it stopped.

names:  {names}
keys:   quick=true         a small form, written to results/quick unless results_dir is given
        results_dir=DIR
        speech_root=DIR    a tree for dataset=speech (or SPEECH_ROOT), to stand in for Switchboard
        force=true         repeat finished work
        minutes=N          start no further part after N minutes, and report what there is
        draw_only=true     run nothing
Any other key, such as threads=4, goes to every job.
TIMIT_ROOT, SWITCHBOARD_ROOT, LIBRISPEECH_ROOT and MNIST_ROOT name the corpora.
"""

import sys

from experiments.catalogue import EXPERIMENTS
from experiments.lab import Lab
from experiments.report import write_report
from measureprop import InputError
from measureprop.app.report import console
from measureprop.runtime.progress import show_progress


def main(arguments: list[str]) -> None:
    if {"-h", "--help"} & set(arguments):
        console.out.print(str(__doc__).format(names=" ".join(EXPERIMENTS)))
        return
    names = [argument for argument in arguments if "=" not in argument]
    if unknown := set(names) - set(EXPERIMENTS):
        raise InputError(
            f"No experiment is named {min(unknown)!r}. Choose from {', '.join(EXPERIMENTS)}."
        )
    lab = Lab([argument for argument in arguments if "=" in argument])
    for name in () if lab.draw_only else names or EXPERIMENTS:
        console.out.print(f"== {name}", style="bold")
        lab.run_experiment(name, EXPERIMENTS[name].run)
    for name in EXPERIMENTS:
        lab.recover(name)
    for line in write_report(lab.folder, EXPERIMENTS):
        console.out.print(f"Skipped in {line}", style="yellow")
    console.out.print(f"Report: {lab.folder / 'report.html'}")
    if not lab.draw_only:
        console.out.print(f"MLflow: {console.format_ui_command(lab.store.get_address())}")


if __name__ == "__main__":
    console.set_up_logging()
    with console.exit_on_user_error(), show_progress():
        main(sys.argv[1:])
