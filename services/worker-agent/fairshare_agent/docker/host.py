"""What the agent knows of its engine's machine."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fairshare_agent.docker.survey import HOSTS_FILE, HOSTS_VOLUME, Survey
from fairshare_agent.settings import AgentSettings


class Host:
    def __init__(self, settings: AgentSettings, info: Mapping[str, Any]) -> None:
        root = info["DockerRootDir"]
        self.settings = settings
        self.cpus: int = info["NCPU"]
        self.hosts_file = f"{root}/volumes/{HOSTS_VOLUME}/_data/{HOSTS_FILE}"
        # The root folder of an agent in a container is, as a rule, on its engine's disk.
        self.disk_folder = settings.disk_folder or Path(root if os.access(root, os.F_OK) else "/")
        # The other drivers that take a size count the image itself towards it.
        on_xfs = ["Backing Filesystem", "xfs"] in (info.get("DriverStatus") or ())
        self.may_have_quotas: bool = info["Driver"] == "overlay2" and on_xfs
        self.surveys: dict[tuple[str, str], Survey] = {}
        """By the image's id and the type's user."""
