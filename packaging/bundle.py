"""Freezes the app, tests it, and wraps it for this system in dist/."""

import argparse
import importlib.util
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import installers
import licences
import portable_engine
from project import ROOT

BUILD = ROOT / "build"


def _draw_icon() -> None:
    from PySide6.QtCore import Qt
    from PySide6.QtGui import QGuiApplication, QImage, QPainter
    from PySide6.QtSvg import QSvgRenderer

    application = QGuiApplication(["icon", "-platform", "offscreen"])
    for name, size in (("icon.ico", 256), ("icon.icns", 1024)):
        image = QImage(size, size, QImage.Format.Format_ARGB32)
        image.fill(Qt.GlobalColor.transparent)
        with QPainter(image) as painter:
            QSvgRenderer(str(ROOT / "resources" / "icon.svg")).render(painter)
        if not image.save(str(BUILD / name)):
            sys.exit(f"{name} could not be written.")
    application.shutdown()


def _installed_engine() -> Path:
    binding = importlib.util.find_spec("llama_cpp")
    assert binding and binding.origin
    return Path(binding.origin).parent / "lib"


def freeze(engine: Path) -> Path:
    BUILD.mkdir(exist_ok=True)
    _draw_icon()
    options = [
        "--noconfirm",
        "--clean",
        "--log-level",
        "WARN",
        "--workpath",
        str(BUILD / "work"),
        "--distpath",
        str(BUILD / "frozen"),
    ]
    command = [sys.executable, "-m", "PyInstaller", *options, str(ROOT / "packaging" / "desktopchat.spec")]
    subprocess.run(command, env=os.environ | {"DESKTOPCHAT_ENGINE": str(engine)}, check=True)
    folder = BUILD / "frozen" / "desktopchat"
    shutil.copy(ROOT / "LICENSE", folder / "LICENSE.txt")
    (folder / "THIRD-PARTY-LICENSES.txt").write_text(licences.third_party_text(folder), "utf-8")
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only freeze and test, with the installed engine")
    quick = parser.parse_args().quick
    folder = freeze(_installed_engine() if quick else portable_engine.build())
    with tempfile.TemporaryDirectory() as home:
        environment = os.environ | {"DESKTOPCHAT_HOME": home}
        subprocess.run([folder / "desktopchat", "self-test"], env=environment, cwd=home, check=True)
    if not quick:
        (ROOT / "dist").mkdir(exist_ok=True)
        wrap = {"Linux": installers.linux, "Windows": installers.windows, "Darwin": installers.macos}[platform.system()]
        for path in wrap(folder):
            print(f"{path} ({path.stat().st_size / 1e6:.0f} MB)")


if __name__ == "__main__":
    main()
