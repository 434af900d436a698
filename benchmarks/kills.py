"""Sends SIGKILL at random moments of build, the live node, loop closures, merge and edit, and checks the map."""

import argparse

from kills import kills

_SHARES = {"build": 0.35, "live": 0.1, "closure": 0.15, "merge": 0.2, "edit": 0.2}


def main(count: int = 1000, seed: int = 0) -> None:
    counts = {kind: round(share * count) for kind, share in _SHARES.items() if round(share * count)}
    outcomes = list(kills(counts, seed))
    print("| Killed | Kills | Unreadable maps | Most lost, s |\n|---|---|---|---|")
    for kind in counts:
        own = [outcome for outcome in outcomes if outcome["kind"] == kind]
        faults = len([each for each in own if each["fault"]])
        lost = max((each["lost"] for each in own), default=0)
        print(f"| {kind} | {len(own)} | {faults} | {lost:.1f} |")
    for fault in {outcome["fault"] for outcome in outcomes} - {None}:
        print(fault)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
