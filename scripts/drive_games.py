"""Plays an example game with scripted keys, checks what it logs, and takes screenshots.

usage: xvfb-run drive_games.py bevy|fyrox PROGRAM MODEL.sslm SCREENSHOT_FOLDER

It needs xdotool and ImageMagick. The checks on what is said hold for SmolLM2-360M-Instruct.
"""

import json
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
        threading.Thread(target=self.read_log, daemon=True).start()

    def read_log(self) -> None:
        for line in self.process.stdout or []:
            print(line, end="", flush=True)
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

    def say(self, text: str) -> None:
        subprocess.run(["xdotool", "type", "--delay", "60", text], check=True)
        self.press("Return")

    def screenshot(self, name: str) -> None:
        time.sleep(1)
        subprocess.run(["import", "-window", self.window, self.screenshots / f"{name}.png"], check=True)


def refuse_damaged_save(game: Game) -> None:
    """Damages the last guest, so that the others have been restored by the time that it is found."""
    path = game.folder / "tavern.json"
    whole = path.read_text()
    saved = json.loads(whole)
    saved["seats"][-1]["sequence"][-1] ^= 1
    path.write_text(json.dumps(saved))
    game.press("F9")
    game.expect("Cannot load tavern.json")
    path.write_text(whole)


def play_tavern(game: Game) -> None:
    game.expect("The tavern is open")
    game.focus("The Leaky Lantern")
    game.press("F9")
    game.expect("Cannot load tavern.json")
    game.press("Up", "Down")
    game.expect("Budget: 2.5 ms")
    game.expect("Budget: 2.0 ms")

    game.press("Tab", "Tab", "Tab")
    game.say("Two ales, please.")
    game.expect("You have 26 coins, 2 ale")
    game.expect("Wren said: ")
    game.screenshot("tavern-sale")

    game.press("Tab", "Tab")
    game.say("What did you hear down there?")
    game.expect("You say to Tobin")
    game.expect("Tobin begins to speak")
    game.press("F5", "Delete")
    game.expect("Tobin is thrown out in mid-sentence")
    game.screenshot("tavern-thrown-out")
    game.press("Tab", "Tab")
    game.say("Give me 20 ropes.")
    game.expect('"rope", "count": 20')
    game.expect("You have 26 coins, 2 ale, 0 bread, 0 rope")
    game.say("I need a lantern.")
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
    for question in ["Is the road safe tonight?", "May I come in?"]:
        game.say(question)
        game.expect(f"You said: {re.escape(question)}$")
        game.expect(r"Brand said: \w")
    game.screenshot("gate-reply")


def main() -> None:
    games = {"bevy": (play_tavern, "assets"), "fyrox": (play_gate, "data")}
    if len(sys.argv) != 5 or sys.argv[1] not in games:
        sys.exit(__doc__)
    play, assets = games[sys.argv[1]]
    program, model, screenshots = (Path(argument).resolve() for argument in sys.argv[2:])
    screenshots.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, assets).mkdir()
        Path(folder, assets, "npc.sslm").symlink_to(model)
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
