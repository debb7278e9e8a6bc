"""Measures how much a character repeats itself over 25 turns, with each sampler."""

import argparse
import re
import subprocess
from collections import Counter

SYSTEM = "Emberfall is a mining town in the mountains. You are Mara, its blacksmith. "
SYSTEM += "You are gruff, and you answer in one or two short sentences."
LINES = """Good morning!|Any news?|Can you mend this sword?|How long will it take?|What will it cost?|That is steep.|\
Who taught you?|Do you like it here?|Is the mine safe?|I heard wolves last night.|Where can I sleep?|Is the ale good?|\
Do you have family?|What is that hammer for?|Can you shoe a horse?|I need nails.|Who runs the town?|Is it always cold?|\
I found this ore.|What is it worth?|Thank you.|Any advice for the road?|Which way is north?|I will be back.|Goodbye."""
SAMPLERS = {
    "sample, temperature 0.5, no loop penalty": ["--temperature", "0.5", "--loop-penalty", "0"],
    "sample, temperature 0.5": ["--temperature", "0.5"],
    "sample": [],
    "greedy": ["--decoder", "greedy"],
    "greedy, loop penalty 1": ["--decoder", "greedy", "--loop-penalty", "1"],
}
RUN = 6


def repetition(replies: list[str]) -> tuple[int, float]:
    """The replies that end as the commonest ending does, and the share of runs of words that were said before."""
    endings = Counter(re.split(r"(?<=[.!?])\s+", reply.strip())[-1] for reply in replies)
    words = [re.findall(r"[\w']+", reply.lower()) for reply in replies]
    runs = [tuple(reply[start : start + RUN]) for reply in words for start in range(len(reply) - RUN + 1)]
    return max(endings.values()), 1 - len(set(runs)) / len(runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a .sslm file")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--superslm", default="target/release/superslm")
    options = parser.parse_args()

    print(f"| Sampler | Most replies with one ending | Repeated runs of {RUN} words |\n|---|---|---|")
    for name, settings in SAMPLERS.items():
        results = []
        for seed in range(1, 2 if "greedy" in name else 1 + options.seeds):
            command = [options.superslm, "chat", options.model, "--system", SYSTEM, "--seed", str(seed), *settings]
            command += ["--tokens", "512", "--max-tokens", "40", "--stop", "\n"]
            done = subprocess.run(command, input=LINES.replace("|", "\n"), capture_output=True, text=True, check=True)
            results.append(repetition(done.stdout.splitlines()))
        share = sum(share for _, share in results) / len(results)
        print(f"| {name} | {max(count for count, _ in results)} | {share:.0%} |", flush=True)


if __name__ == "__main__":
    main()
