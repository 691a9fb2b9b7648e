import os
import subprocess
import sys
import sysconfig
from pathlib import Path

from studies import BIN

ROOT = Path(__file__).parents[2]


def test_the_built_wheel_runs_an_example_outside_the_checkout(tmp_path):
    def call(*arguments, **options):
        return subprocess.run(arguments, check=True, capture_output=True, text=True, cwd=tmp_path, **options).stdout

    call(BIN / "uv", "build", "--python", sys.executable, "--out-dir", "dist", ROOT)
    call(BIN / "uv", "venv", "--python", sys.executable, "env")
    call(BIN / "uv", "pip", "install", "--python", "env", "--no-deps", *tmp_path.glob("dist/*.whl"))
    # The libraries come from this environment, by a path that does not bring its editable calibra along.
    [site] = tmp_path.glob("env/lib/python*/site-packages")
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    assert call("env/bin/python", "-c", "import calibra_gp; print(calibra_gp.__file__)").startswith(str(site))
    assert "failed to load" not in call("env/bin/calibra", "plugins", env=environment)
    call("env/bin/calibra", "init", "demo", "--example", "onion-growth", env=environment)
    assert "converged" in call("env/bin/calibra", "run", "demo/study.toml", env=environment)
    assert (tmp_path / "demo" / "study.html").is_file()
