import socket
from pathlib import Path

from fairshare.dev.process import HOST, free_port
from tests.dev.commands import refusal, succeeds


def test_apply_asks_for_migrate_and_then_shows_the_difference(tmp_path, empty_database_url):
    file = tmp_path / "plans.toml"
    file.write_text('[tenants.acme]\ntier = "gold"\n')
    database = {"FAIRSHARE_DATABASE_URL": empty_database_url}

    assert "run `fairshare migrate`" in refusal("apply", file, **database)
    assert "at revision" in succeeds("migrate", **database)
    difference = '+ tenants.acme.tier = "gold"\n'
    assert (
        succeeds("apply", file, "--dry-run", **database)
        == f"{difference}Dry run: 1 change, nothing stored.\n"
    )
    assert succeeds("apply", file, **database) == f"{difference}Applied 1 change.\n"


def test_a_missing_or_wrong_database_address_says_what_to_do(tmp_path):
    assert "set FAIRSHARE_DATABASE_URL" in refusal("migrate")
    nowhere = f"postgresql://user:hunter2@{HOST}:{free_port()}/db"
    message = refusal("dev", "--dir", tmp_path, "--port=0", "--no-agent", FAIRSHARE_DATABASE_URL=nowhere)
    assert "Check FAIRSHARE_DATABASE_URL" in message
    assert "hunter2" not in message


def test_a_taken_port_says_what_to_do(tmp_path):
    with socket.create_server((HOST, 0)) as taken:
        message = refusal("dev", "--dir", tmp_path, "--port", taken.getsockname()[1], "--no-agent")
    assert "already in use; choose another with --port" in message


def test_a_missing_engine_says_what_to_do(tmp_path):
    message = refusal("dev", "--dir", tmp_path, "--port=0", DOCKER_HOST=f"unix://{tmp_path}/missing.sock")
    assert "start Docker, or add `--runtime process`" in message


def test_certs_prints_the_variables_for_its_files(tmp_path):
    variables = dict(line.split("=") for line in succeeds("certs", "--dir", tmp_path).splitlines())
    assert len(variables) == 5
    assert all(Path(path).read_text().startswith("-----BEGIN") for path in variables.values())

    dispatcher = (tmp_path / "dispatcher.crt").read_bytes()
    assert "agent-gpu.crt" in succeeds("certs", "--dir", tmp_path, "--agent", "gpu")
    assert (tmp_path / "dispatcher.crt").read_bytes() == dispatcher
