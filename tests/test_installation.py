import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_a_wheel_finds_its_templates_and_resources_outside_the_checkout(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    site, (wheel,) = tmp_path / "site", tmp_path.glob("*.whl")
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", site, wheel], check=True
    )

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, env=environment, encoding="utf-8")

    assert Path(python("-c", "from desktopchat import paths; print(paths.TEMPLATES)").strip()).is_relative_to(site)
    assert list(site.glob("desktopchat/data/docs/chatting.md"))
    assert "Everything works" in python("-m", "desktopchat", "self-test")
