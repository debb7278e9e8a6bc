"""Plays an example game with scripted keys, checks what it logs, and takes screenshots.

usage: xvfb-run drive_games.py smith|tavern|gate PROGRAM MODEL.sslm EMBEDDER.sslm SCREENSHOT_FOLDER

It needs xdotool and ImageMagick. The checks on what is said hold for Granite 4.0 350M and all-MiniLM-L6-v2.
"""

import os
import queue
import re
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

PATIENCE = 240


class Game:
    def __init__(self, process: subprocess.Popen[str], folder: Path, screenshots: Path) -> None:
        self.process, self.folder, self.screenshots, self.window = process, folder, screenshots, ""
        self.lines: queue.Queue[str | None] = queue.Queue()
        self.log: list[str] = []
        threading.Thread(target=self.read_log, daemon=True).start()

    def read_log(self) -> None:
        for line in self.process.stdout or []:
            print(line, end="", flush=True)
            self.log.append(line)
            self.lines.put(line)
        self.lines.put(None)

    def expect(self, pattern: str) -> re.Match[str]:
        deadline = time.monotonic() + PATIENCE
        while (left := deadline - time.monotonic()) > 0:
            try:
                line = self.lines.get(timeout=left)
            except queue.Empty:
                break
            if line is None:
                sys.exit(f"the game ended before it logged {pattern!r}")
            if found := re.search(pattern, line):
                return found
        sys.exit(f"the game did not log {pattern!r}")

    def focus(self, title: str) -> None:
        """There is no window manager to do it."""
        search = ["xdotool", "search", "--sync", "--name", title]
        self.window = subprocess.check_output(search, text=True, timeout=PATIENCE).split()[0]
        subprocess.run(["xdotool", "windowfocus", "--sync", self.window], check=True, timeout=PATIENCE)

    def press(self, *keys: str) -> None:
        """Slowly enough for each to have a frame of its own."""
        subprocess.run(["xdotool", "key", "--delay", "200", *keys], check=True)

    def type(self, text: str) -> None:
        subprocess.run(["xdotool", "type", "--delay", "60", text], check=True)

    def say(self, text: str) -> None:
        self.type(text)
        self.press("Return")

    def screenshot(self, name: str) -> None:
        time.sleep(1)
        subprocess.run(["import", "-window", self.window, self.screenshots / f"{name}.png"], check=True)


def play_smith(game: Game) -> None:
    """Each of her two replies is a line of its own, without the time with which Bevy's log starts."""
    for _ in range(2):
        game.expect(r"^[A-Z].*[.!?]$")


def overhear(game: Game) -> None:
    game.expect("Tobin answers Mara")
    game.expect(r"Tobin said: \w")
    game.expect("Mara answers Tobin")
    game.expect("Mara is speaking")
    game.press("Return")
    game.expect(r"Mara was cut short: \w")
    game.expect(r"Mara said: \w")


def consult_bard(game: Game) -> None:
    game.say("My horse is called Biscuit.")
    game.expect("Wren said: ")
    game.say("What is the troll afraid of?")
    game.expect("Wren looked up: Grumwald")
    game.expect("Wren said: .*bell")
    game.screenshot("tavern-lore")
    for question in ["Who is the mayor?", "Who leads the wolves?", "What city is near?", "Who opened the mine?"]:
        game.say(question)
        game.expect("Wren said: ")
    if not any("Wren forgot: My horse" in line for line in game.log):
        sys.exit("the bard has not forgotten the horse, so she has no need to remember it")
    game.say("What is my horse called?")
    game.expect("Wren remembered: .*Biscuit")
    game.expect("Wren said: .*Biscuit")


def refuse_damaged_save(game: Game) -> None:
    path = game.folder / "tavern.save"
    whole = path.read_bytes()
    path.write_bytes(whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:])
    game.press("F9")
    game.expect("Cannot load tavern.save: it is damaged")
    path.write_bytes(whole)


def play_tavern(game: Game) -> None:
    game.focus("The Leaky Lantern")
    game.expect("Mara is loading")
    game.type("Stop! Can you mend my sword?")
    game.expect("The tavern is open")
    overhear(game)
    game.press("F9")
    game.expect("Cannot load tavern.save")
    game.press("Up", "Down")
    game.expect("Budget: 2.5 ms")
    game.expect("Budget: 2.0 ms")

    game.press("Tab", "Tab")
    consult_bard(game)
    game.press("Tab")
    game.say("I want to buy two ales.")
    game.expect("You have 26 coins, 2 ale")
    game.expect("Odo said: ")
    game.screenshot("tavern-sale")

    # On the least budget, even a short reply lasts until the key for saving.
    game.press("Tab", "Tab", "Down", "Down", "Down")
    game.say("Tell me the whole story of the knocking.")
    game.expect("You say to Tobin")
    game.expect("Tobin is speaking")
    game.press("F5", "Up", "Up", "Up")
    game.expect("Saved tavern.save")
    game.press("Delete")
    game.expect("Tobin is thrown out")
    game.screenshot("tavern-thrown-out")
    game.press("Tab", "Tab")
    game.say("I want to buy 20 ropes.")
    game.expect("Not sold: only 5 rope left")
    game.expect("Odo said: ")
    game.say("I want to buy one lantern.")
    game.expect("You have 17 coins, 2 ale, 0 bread, 0 rope, 1 lantern")

    refuse_damaged_save(game)
    lines = []
    for _ in range(2):
        game.press("F9")
        game.expect("You have 26 coins, 2 ale, 0 bread, 0 rope, 0 lantern")
        lines.append(game.expect("Tobin said: (.+)")[1])
    if lines[0] != lines[1]:
        sys.exit(f"one save went on in two ways: {lines}")
    game.screenshot("tavern-loaded")


def play_gate(game: Game) -> None:
    game.expect("Who goes there")
    game.focus("The Gate")
    game.screenshot("gate-open")
    for question, answer in [("Is the road safe tonight?", r"\w"), ("Who is the mayor?", ".*Ysolde")]:
        game.say(question)
        game.expect(f"You said: {re.escape(question)}$")
        game.expect(f"Brand said: {answer}")
    game.screenshot("gate-reply")


def main() -> None:
    games = {"smith": (play_smith, "assets"), "tavern": (play_tavern, "assets"), "gate": (play_gate, "data")}
    if len(sys.argv) != 6 or sys.argv[1] not in games:
        sys.exit(__doc__)
    play, assets = games[sys.argv[1]]
    program, model, embedder, screenshots = (Path(argument).resolve() for argument in sys.argv[2:])
    screenshots.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, assets).mkdir()
        Path(folder, assets, "npc.sslm").symlink_to(model)
        Path(folder, assets, "minilm.sslm").symlink_to(embedder)
        variables = os.environ | {"BEVY_ASSET_ROOT": folder, "NO_COLOR": "1"}
        with subprocess.Popen(
            [program], cwd=folder, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            try:
                play(Game(process, Path(folder), screenshots))
            finally:
                process.kill()


if __name__ == "__main__":
    main()
