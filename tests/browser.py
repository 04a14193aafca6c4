"""Open each kind of report in Chromium: no errors, no requests, and no text that overlaps or is cut off.

    python tests/browser.py [REPORT ...]

With no arguments it makes its own reports, with the program that DRIFTWALK names.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

NAMES = ["<script>alert(1)</script>", "=1+1", "参加者その一", "Участник № 4", "WWWW_" * 12, "مشارك ٦"]
CUES = ["as fast as you possibly can, whatever the errors", "正確さ <b>"]
STATIC = 'family = "ddm"\n[parameters]\nv = "0 + direction"\na = "0 + cue"\n'
WALK = STATIC + '[[dynamics]]\nkind = "random_walk"\nparameters = "v"\n'
FAULTS = """() => {
  const faults = [];
  const inside = (a, b) =>
    a.left >= b.left - 1 && a.right <= b.right + 1 && a.top >= b.top - 1 && a.bottom <= b.bottom + 1;
  if (document.documentElement.scrollWidth > innerWidth) faults.push("the page is too wide");
  for (const svg of document.querySelectorAll("svg")) {
    const texts = [...svg.querySelectorAll("text")].map(own => [own.textContent, own.getBoundingClientRect()]);
    texts.forEach(([text, a], at) => {
      if (!inside(a, svg.getBoundingClientRect())) faults.push(`${svg.ariaLabel}: ${text} is cut off`);
      for (const [other, b] of texts.slice(0, at)) {
        const across = Math.min(a.right, b.right) - Math.max(a.left, b.left);
        const down = Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top);
        if (across > 2 && down > 2) faults.push(`${svg.ariaLabel}: ${text} overlaps ${other}`);
      }
    });
  }
  return faults;
}"""


def reports(folder):
    binary = Path(os.environ.get("DRIFTWALK", "target/release/driftwalk")).resolve()

    def run(arguments):
        done = subprocess.run([binary, *arguments.split()], cwd=folder, capture_output=True, text=True)
        assert done.returncode in (0, 3), done.stderr

    (folder / "static.toml").write_text(STATIC)
    (folder / "plain.toml").write_text(STATIC.replace("0 + cue", "1"))
    (folder / "walk.toml").write_text(WALK)
    (folder / "values.toml").write_text('"v.direction" = 1.5\nt0 = 0.3\n')
    for name, subjects in [("one", NAMES[:1]), ("many", NAMES + list(range(7, 60)))]:
        rows = (f'{own},"{CUES[at // 20 % 2]}",{["upper", "lower"][at % 2]}\n' for own in subjects for at in range(60))
        (folder / "design.csv").write_text("subject,cue,stimulus\n" + "".join(rows))
        run(f"simulate static.toml --like design.csv --values values.toml --seed 1 --out {name}.csv")
        run(f"fit static.toml --data {name}.csv --draws 100 --out {name}")
    run("fit walk.toml --data one.csv --draws 100 --out walk")
    run("report walk --holdout 20")
    run("fit plain.toml --data one.csv --out plain")
    run("report one plain --out comparison")
    run("calibrate static.toml --like one.csv --replicates 20 --out ranks")
    run("calibrate static.toml plain.toml --like one.csv --replicates 5 --out recovery")
    run("train walk.toml --like one.csv --steps 20 --out net")
    run("benchmark walk.toml --like one.csv --estimator net --replicates 1 --out agreement")
    for study in ["ranks", "recovery", "agreement"]:
        run(f"report {study}")
    found = sorted(folder.glob("*/report.html"))
    assert len(found) == 8
    return found


def faults(browser, path):
    page, found, address = browser.new_page(viewport={"width": 1000, "height": 800}), [], path.resolve().as_uri()
    page.on("request", lambda request: request.url == address or found.append(f"a request for {request.url}"))
    for event in ["console", "pageerror", "dialog"]:
        page.on(event, lambda what: found.append(str(what)))
    page.goto(address)
    assert page.locator("svg").count() > 0 and page.locator("script").count() == 0
    if path.parent.name == "many":
        assert all(name in page.inner_text("#subjects") for name in NAMES[:3])
    return found + page.evaluate(FAULTS)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        paths = [Path(own) for own in sys.argv[1:]] or reports(Path(os.environ.get("DRIFTWALK_KEEP", scratch)))
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        found = [f"{path}: {fault}" for path in paths for fault in faults(browser, path)]
        print("\n".join(found) or f"{len(paths)} reports are sound")
        raise SystemExit(bool(found))
