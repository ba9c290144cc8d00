"""Prints the tables on guarantees and calibration that docs/results.md summarises.

    python -m experiments.goals {guarantees,commands,alarms,calibration,harm} [--trials N]

`calibration` reads model_outputs/ in the folder that JAXREJECT_TEST_DATA names.
"""

import argparse

from experiments.goals import calibration, commands, guarantees

STUDIES = {
    "guarantees": guarantees.print_guarantees,
    "commands": commands.print_commands,
    "alarms": guarantees.print_alarms,
    "calibration": calibration.print_peers,
    "harm": calibration.print_harm,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--trials", type=int, help="Draws or splits for each cell.")
    options = parser.parse_args()
    STUDIES[options.study](*filter(None, [options.trials]))


if __name__ == "__main__":
    main()
