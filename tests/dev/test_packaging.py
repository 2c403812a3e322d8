import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]


def build(project, target, output):
    command = [sys.executable, "-m", "hatchling", "build", "--target", target, "--directory", output]
    subprocess.run(command, cwd=project, check=True)
    return next(output.iterdir())


def test_a_wheel_migrates_outside_the_checkout_whether_built_here_or_from_the_sdist(
    tmp_path, empty_database_url
):
    shutil.unpack_archive(build(ROOT, "sdist", tmp_path / "sdist"), tmp_path / "source")
    (source,) = (tmp_path / "source").iterdir()

    for name, project in [("direct", ROOT), ("from-sdist", source)]:
        site = tmp_path / f"{name}-site"
        with zipfile.ZipFile(build(project, "wheel", tmp_path / name)) as wheel:
            wheel.extractall(site)
        script = "import sys, fairshare.store.migrate as m; print(m.MIGRATIONS, m.migrate(sys.argv[1]))"
        output = subprocess.check_output(
            [sys.executable, "-c", script, empty_database_url],
            env=os.environ | {"PYTHONPATH": str(site)},
            cwd=tmp_path,
            text=True,
        )
        assert output.startswith(str(site))
        assert (site / "fairshare/protocol/worker.proto").is_file()
